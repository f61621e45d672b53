//! The `runs` table: requests by number. A row for each would cost more than reading it from its log.

use std::ops::{ControlFlow, Range};

use super::{Damaged, Store};

/// A run takes no more beyond this size. Correcting one request writes its run again.
const RUN_BYTES: usize = 8 << 10;

/// Requests of one session with consecutive numbers.
#[derive(Default)]
struct Run {
    numbers: Range<i64>,
    session: String,
    lines: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Runs {
    /// The latest, which is written when it is full and before each commit.
    open: Run,
    /// The last one looked into. Copies of requests come in the order of their originals.
    recent: Run,
}

pub(super) struct Stored<'a> {
    pub number: i64,
    pub session: &'a str,
    pub json: &'a [u8],
}

impl Run {
    /// Where a request's line lies, without its newline.
    fn span(&self, number: i64) -> anyhow::Result<Range<usize>> {
        let line = spans(&self.lines).zip(self.numbers.clone()).find(|(_, own)| *own == number);
        Ok(line.ok_or(Damaged)?.0)
    }
}

fn spans(lines: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr_iter(b'\n', lines).scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
}

impl Store {
    /// Stores a request under the next number.
    pub(super) fn append(&self, session: &str, json: &[u8]) -> anyhow::Result<i64> {
        let (number, open) = (self.next_number(), &mut self.runs.borrow_mut().open);
        if open.numbers.end != number || open.session != session || open.lines.len() + json.len() >= RUN_BYTES
        {
            self.close(open)?;
            open.numbers = number..number;
            session.clone_into(&mut open.session);
        }
        open.numbers.end += 1;
        open.lines.extend_from_slice(json);
        open.lines.push(b'\n');
        Ok(number)
    }

    pub(super) fn close_run(&self) -> anyhow::Result<()> {
        self.close(&mut self.runs.borrow_mut().open)
    }

    pub(super) fn with_stored<T>(&self, number: i64, look: impl FnOnce(&[u8]) -> T) -> anyhow::Result<T> {
        let Runs { open, recent } = &mut *self.runs.borrow_mut();
        let run = if open.numbers.contains(&number) { open } else { self.fetch(number, recent)? };
        Ok(look(&run.lines[run.span(number)?]))
    }

    /// Takes a request out, which leaves those before it and those after it as runs of their own.
    pub(super) fn remove(&self, number: i64) -> anyhow::Result<()> {
        let Runs { open, recent } = &mut *self.runs.borrow_mut();
        if open.numbers.contains(&number) {
            self.close(open)?;
        }
        let run = self.fetch(number, recent)?;
        let span = run.span(number)?;
        self.run("DELETE FROM runs WHERE highest = ?", [run.numbers.end - 1])?;
        self.write(run.numbers.start..number, &run.session, &run.lines[..span.start])?;
        run.numbers.start = number + 1;
        run.lines.drain(..=span.end);
        self.write(run.numbers.clone(), &run.session, &run.lines)
    }

    /// Visits the requests numbered above `after` and up to `through`, in order.
    pub(super) fn each_stored(
        &self,
        after: i64,
        through: i64,
        mut visit: impl FnMut(Stored<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        self.close_run()?;
        let mut statement = self.connection.prepare_cached(
            "SELECT lowest, highest, session, lines FROM runs WHERE highest > ? ORDER BY highest",
        )?;
        let mut runs = statement.query([after])?;
        while let Some(run) = runs.next()? {
            let session = run.get_ref(2)?.as_str()?;
            let lines = run.get_ref(3)?.as_blob()?;
            let mut spans = spans(lines);
            for number in run.get::<_, i64>(0)?..=run.get(1)? {
                let stored = Stored { number, session, json: &lines[spans.next().ok_or(Damaged)?] };
                if number > through || (number > after && visit(stored)?.is_break()) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn fetch<'a>(&self, number: i64, recent: &'a mut Run) -> anyhow::Result<&'a mut Run> {
        if !recent.numbers.contains(&number) {
            let found = self.first(
                "SELECT lowest, highest + 1, session, lines FROM runs WHERE highest >= ? ORDER BY highest LIMIT 1",
                [number],
                |run| Ok(Run { numbers: run.get(0)?..run.get(1)?, session: run.get(2)?, lines: run.get(3)? }),
            )?;
            *recent = found.ok_or(Damaged)?;
        }
        Ok(recent)
    }

    fn close(&self, open: &mut Run) -> anyhow::Result<()> {
        self.write(std::mem::take(&mut open.numbers), &open.session, &open.lines)?;
        open.lines.clear();
        Ok(())
    }

    fn write(&self, numbers: Range<i64>, session: &str, lines: &[u8]) -> anyhow::Result<()> {
        if numbers.is_empty() {
            return Ok(());
        }
        self.run("INSERT INTO runs VALUES (?, ?, ?, ?)", (numbers.end - 1, numbers.start, session, lines))
    }
}
