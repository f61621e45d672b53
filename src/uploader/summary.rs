//! What a push did, for people.

use std::fmt;
use std::path::PathBuf;

use anyhow::bail;
use indicatif::HumanCount;

use super::store::Complaint;
use crate::protocol::BatchAnswer;

/// How many complaints of one kind a push lists. `status` lists them all.
const LISTED: usize = 3;

#[derive(Debug, Default)]
pub struct Summary {
    /// Requests, by what the server made of them.
    pub accepted: u64,
    pub corrected: u64,
    pub duplicates: u64,
    /// In a dry run, the requests that would be sent.
    pub previewed: Option<u64>,
    /// The server had lost some rows, which were sent again.
    pub refilled: bool,
    /// No agent has any usage here.
    pub found_nothing: bool,
    pub looked_in: Vec<PathBuf>,
    /// Sessions that the workspace rules, or the organisation's list of projects, keep from the server.
    pub left_out: u64,
    pub warnings: Vec<String>,
    /// Why something that is on this machine is not on the server.
    pub failures: Vec<String>,
}

impl Summary {
    pub fn sent(&self) -> u64 {
        self.accepted + self.corrected + self.duplicates
    }

    /// Fails unless everything that could be read has been acknowledged.
    pub fn check(&self) -> anyhow::Result<()> {
        if !self.failures.is_empty() {
            bail!(self.failures.join("\n"));
        }
        Ok(())
    }

    pub(super) fn count(&mut self, answer: &BatchAnswer) {
        self.accepted += answer.accepted;
        self.corrected += answer.corrected;
        self.duplicates += answer.duplicates;
    }

    /// Adds a push to another server.
    pub(super) fn absorb(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.corrected += other.corrected;
        self.duplicates += other.duplicates;
        self.previewed = other.previewed.map(|count| count + self.previewed.unwrap_or(0));
        self.refilled |= other.refilled;
        self.found_nothing &= other.found_nothing;
        // With several servers, what one is not sent is mostly another's.
        self.left_out = 0;
        for (mine, theirs) in [(&mut self.warnings, other.warnings), (&mut self.failures, other.failures)] {
            let new: Vec<_> = theirs.into_iter().filter(|message| !mine.contains(message)).collect();
            mine.extend(new);
        }
    }
}

/// The first few of `complaints`, each after `verb`.
pub(super) fn listed(verb: &str, complaints: &[Complaint]) -> Vec<String> {
    let mut lines: Vec<_> =
        complaints.iter().take(LISTED).map(|one| format!("{verb} {}: {}", one.what, one.reason)).collect();
    if complaints.len() > LISTED {
        lines.push(format!("{verb} {} more: see `tollbook status`", complaints.len() - LISTED));
    }
    lines
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.found_nothing && self.failures.is_empty() {
            write!(formatter, "Found no usage. Looked in:")?;
            return self
                .looked_in
                .iter()
                .try_for_each(|folder| write!(formatter, "\n  {}", folder.display()));
        }
        match (self.previewed, self.sent()) {
            (Some(count), _) => write!(formatter, "Would send {}.", counted(count, "request"))?,
            (None, 0) if self.failures.is_empty() => write!(formatter, "Nothing new to send.")?,
            (None, 0) => write!(formatter, "Sent no requests.")?,
            (None, sent) => write!(
                formatter,
                "Sent {}: {} new, {} corrected, {} already known.",
                counted(sent, "request"),
                HumanCount(self.accepted),
                HumanCount(self.corrected),
                HumanCount(self.duplicates)
            )?,
        }
        if self.refilled {
            write!(formatter, " The server had lost some rows, so they were sent again.")?;
        }
        if self.left_out > 0 {
            write!(formatter, " Left out {} in other projects.", counted(self.left_out, "session"))?;
        }
        Ok(())
    }
}
