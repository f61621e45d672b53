//! The `numbers` table: which number each request is stored under.
//!
//! Keys are random, so adding them one by one would touch a page for each. They wait in memory and go in
//! together, sorted. Those that a crash loses are found again in the runs.

use std::cell::RefMut;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashMapExt};

use super::Store;
use super::requests::Head;
use crate::uploader::sources::rows::Key;

/// As many as a table of 4 MiB holds.
const MOST_WAITING: usize = if cfg!(test) { 40 } else { 229_376 };

pub(super) struct Numbers {
    /// The table is right about the requests up to this number.
    indexed_through: i64,
    /// The requests above it.
    waiting: HashMap<Key, u32>,
}

impl Store {
    pub(super) fn number_of(&self, key: Key) -> anyhow::Result<Option<i64>> {
        let numbers = self.numbers()?;
        match numbers.waiting.get(&key) {
            Some(number) => Ok(Some((*number).into())),
            None if numbers.indexed_through == 0 => Ok(None),
            None => self.first("SELECT number FROM numbers WHERE key = ?", [key.0], |row| Ok(row.get(0)?)),
        }
    }

    pub(super) fn set_number(&self, key: Key, number: i64) -> anyhow::Result<()> {
        let mut numbers = self.numbers()?;
        numbers.waiting.insert(key, number.try_into()?);
        if numbers.waiting.len() >= MOST_WAITING { self.index(&mut numbers) } else { Ok(()) }
    }

    /// Spares the next read the search for what this one stored.
    pub fn finish_read(&self) -> anyhow::Result<()> {
        match self.numbers.take() {
            Some(mut numbers) if !numbers.waiting.is_empty() && !self.is_rehearsal => {
                self.atomically(|| self.index(&mut numbers))
            }
            _ => Ok(()),
        }
    }

    fn numbers(&self) -> anyhow::Result<RefMut<'_, Numbers>> {
        let mut numbers = self.numbers.borrow_mut();
        if numbers.is_none() {
            let indexed_through = self.setting("indexed_through")?.unwrap_or(0);
            // A first read is a large one, and growing takes the room of both tables.
            let mut waiting = HashMap::with_capacity(if indexed_through == 0 { MOST_WAITING / 2 } else { 0 });
            self.each_stored(indexed_through, i64::MAX, |stored| {
                waiting.insert(Key::of(&Head::of(stored.json)?.id), stored.number.try_into()?);
                Ok(ControlFlow::Continue(()))
            })?;
            *numbers = Some(Numbers { indexed_through, waiting });
        }
        Ok(RefMut::map(numbers, |numbers| numbers.as_mut().expect("just filled")))
    }

    fn index(&self, numbers: &mut Numbers) -> anyhow::Result<()> {
        let mut waiting = Vec::from_iter(std::mem::take(&mut numbers.waiting));
        waiting.sort_unstable_by_key(|(key, _)| *key);
        if waiting.len() >= MOST_WAITING {
            // The rest of this read looks each request up in the table.
            self.connection.execute_batch("PRAGMA cache_size = -6144")?;
        }
        let mut statement = self.connection.prepare_cached("REPLACE INTO numbers VALUES (?, ?)")?;
        for (key, number) in waiting {
            statement.execute((key.0, number))?;
        }
        numbers.indexed_through = self.latest.get();
        self.set("indexed_through", &numbers.indexed_through)
    }
}
