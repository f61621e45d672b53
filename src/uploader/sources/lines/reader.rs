//! Reads a log from where the last read stopped.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Context;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::digest;

const BUFFER_BYTES: usize = 128 << 10;
/// A longer line is handed over cut short, which is enough to tell that it holds no usage.
const LINE_BYTES: usize = 16 << 20;
/// How much of what was last read must still be in place for a file to count as the same.
const PROOF_BYTES: usize = 256;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

thread_local! {
    /// Zeroing a new one for each log would take longer than reading a short log.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// How far a log has been read, in uncompressed bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    offset: u64,
    proof: u64,
    unreadable_lines: u32,
}

impl Position {
    /// What to tell the person, if any line so far could not be read.
    pub fn complaint(&self, path: &Path) -> Option<String> {
        let (count, path) = (self.unreadable_lines, path.display());
        (count > 0).then(|| format!("{count} line(s) of {path} could not be read; the rest is counted"))
    }
}

/// The unread part of a plain or `.zst` log.
pub struct Tail<'a> {
    path: &'a Path,
    input: Box<dyn Read>,
    position: Position,
    /// The bytes just before `position`.
    behind: Vec<u8>,
}

impl<'a> Tail<'a> {
    /// Opens the log at `position`, or at its start if it has been truncated or rewritten.
    pub fn open(path: &'a Path, position: Position) -> anyhow::Result<Self> {
        let open = || match Self::resume(path, position)? {
            Some(tail) => Ok(tail),
            None => Self::resume(path, Position::default())?.context("it changed while it was opened"),
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    fn resume(path: &'a Path, position: Position) -> io::Result<Option<Self>> {
        let start = position.offset.saturating_sub(PROOF_BYTES as u64);
        let mut file = File::open(path)?;
        let mut input: Box<dyn Read> = if path.extension().is_some_and(|extension| extension == "zst") {
            let mut decoder = zstd::Decoder::new(file)?;
            io::copy(&mut decoder.by_ref().take(start), &mut io::sink())?;
            Box::new(decoder)
        } else {
            file.seek(SeekFrom::Start(start))?;
            Box::new(file)
        };
        let mut behind = Vec::with_capacity(2 * PROOF_BYTES);
        input.by_ref().take(position.offset - start).read_to_end(&mut behind)?;
        let same = position.offset == 0 || digest(&behind) == position.proof;
        Ok(same.then_some(Self { path, input, position, behind }))
    }

    /// Whether whatever was learnt from earlier lines must be forgotten.
    pub fn is_at_start(&self) -> bool {
        self.position.offset == 0
    }

    /// Hands `visit` each whole line, and leaves a half-written last one for the next read.
    /// A line that `visit` fails on is counted and passed over.
    pub fn read(mut self, visit: impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<Position> {
        let mut buffer = SPARE_BUFFER.take();
        buffer.resize(BUFFER_BYTES, 0);
        self.read_lines(&mut buffer, visit)
            .with_context(|| format!("cannot read {}", self.path.display()))?;
        if buffer.len() == BUFFER_BYTES {
            SPARE_BUFFER.set(buffer);
        }
        Ok(Position { proof: digest(&self.behind), ..self.position })
    }

    fn read_lines(
        &mut self,
        buffer: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> io::Result<()> {
        // The buffer starts with `held` bytes of an unfinished line, from whose middle `dropped` are gone.
        let (mut held, mut dropped) = (0, 0);
        loop {
            if held == LINE_BYTES {
                buffer.copy_within(held - PROOF_BYTES.., BUFFER_BYTES);
                dropped += (held - PROOF_BYTES - BUFFER_BYTES) as u64;
                held = BUFFER_BYTES + PROOF_BYTES;
            } else if held == buffer.len() {
                buffer.resize(held * 2, 0);
            }
            let limit = buffer.len().min(held + BUFFER_BYTES);
            let filled = match self.input.read(&mut buffer[held..limit]) {
                Ok(0) => break,
                Ok(count) => held + count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &buffer[held..filled]).map(|index| held + index) {
                self.hand_over(&buffer[start..if dropped > 0 { BUFFER_BYTES } else { end }], &mut visit);
                self.position.offset += std::mem::take(&mut dropped);
                start = end + 1;
            }
            if start > 0 {
                self.advance(&buffer[..start]);
                buffer.copy_within(start..filled, 0);
            }
            held = filled - start;
        }
        // A whole object cannot be the beginning of a longer one, so it need not wait for its newline.
        let last = &buffer[..held];
        if dropped == 0 && last.ends_with(b"}") && serde_json::from_slice::<IgnoredAny>(last).is_ok() {
            self.hand_over(last, &mut visit);
            self.advance(last);
        }
        Ok(())
    }

    fn hand_over(&mut self, line: &[u8], visit: &mut impl FnMut(&[u8]) -> anyhow::Result<()>) {
        // A crash can leave zeros where the file had grown but its data had not been written.
        let zeros = line.iter().take_while(|byte| **byte == 0).count();
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line[zeros..]).trim_ascii();
        if !line.is_empty() && visit(line).is_err() {
            self.position.unreadable_lines = self.position.unreadable_lines.saturating_add(1);
        }
    }

    fn advance(&mut self, read: &[u8]) {
        self.position.offset += read.len() as u64;
        self.behind.extend_from_slice(&read[read.len().saturating_sub(PROOF_BYTES)..]);
        self.behind.drain(..self.behind.len().saturating_sub(PROOF_BYTES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of each new line, whether reading began at the top, and where it stopped.
    fn read(path: &Path, position: Position) -> (Vec<String>, bool, Position) {
        let tail = Tail::open(path, position).unwrap();
        let (mut lines, at_start) = (Vec::new(), tail.is_at_start());
        let position = tail.read(|line| {
            assert!(line.len() <= LINE_BYTES);
            lines.push(String::from_utf8_lossy(&line[..line.len().min(12)]).into_owned());
            anyhow::ensure!(line != b"bad");
            Ok(())
        });
        (lines, at_start, position.unwrap())
    }

    fn log(text: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    }

    #[test]
    fn a_half_written_line_waits_and_a_whole_one_needs_no_newline() {
        let (lines, _, position) = read(log("{}\n{\"a\":{}").path(), Position::default());
        assert_eq!(lines, ["{}"]);
        let (lines, at_start, position) = read(log("{}\n{\"a\":{}}").path(), position);
        assert_eq!((lines, at_start), (vec!["{\"a\":{}}".to_owned()], false));
        assert_eq!(read(log("{}\n{\"a\":{}}\nnext\n").path(), position).0, ["next"]);
    }

    #[test]
    fn a_truncated_or_rewritten_log_is_read_from_its_start() {
        let (.., position) = read(log("one\ntwo\n").path(), Position::default());
        for (text, count) in [("one\n", 1), ("uno\ndos\n", 2), ("uno\ndos\ntres\n", 3)] {
            let (lines, at_start, _) = read(log(text).path(), position);
            assert_eq!((lines.len(), at_start), (count, true));
        }
    }

    #[test]
    fn a_log_that_was_compressed_carries_on_where_the_plain_one_stopped() {
        let old = "old\n".repeat(500);
        let (.., position) = read(log(&old).path(), Position::default());
        let packed = tempfile::NamedTempFile::with_suffix(".zst").unwrap();
        std::fs::write(&packed, zstd::encode_all(format!("{old}new\n").as_bytes(), 1).unwrap()).unwrap();
        assert_eq!(read(packed.path(), position).0, ["new"]);
    }

    #[test]
    fn a_huge_line_is_cut_short_and_costs_no_other() {
        for length in [LINE_BYTES - 1, LINE_BYTES, 2 * LINE_BYTES + 77] {
            let mut text = format!("first\n{}\n", "x".repeat(length));
            let (lines, _, position) = read(log(&text).path(), Position::default());
            assert_eq!(lines, ["first", "xxxxxxxxxxxx"]);
            text.push_str("last\n");
            assert_eq!(read(log(&text).path(), position).0, ["last"]);
        }
    }

    #[test]
    fn marks_blank_lines_and_line_endings_are_dropped_and_bad_lines_are_counted() {
        let file = log("\u{feff}one\r\n\r\nbad\n\0\0two\n");
        let (lines, _, position) = read(file.path(), Position::default());
        assert_eq!(lines, ["one", "bad", "two"]);
        assert!(position.complaint(file.path()).unwrap().starts_with("1 line(s)"));
    }
}
