//! Counts once a request that OpenCode had Claude Code run, which both of them record.
//!
//! The halves share no id. They pair when their tokens are equal and Claude's time lies within
//! OpenCode's. The pair takes the place of Claude's row, and OpenCode's is no longer sent.

use std::collections::HashSet;
use std::ops::ControlFlow;

use jiff::SignedDuration;
use rusqlite::Params;

use super::{Damaged, Store, body, parse};
use crate::protocol::{Harness, Request, Session};
use crate::uploader::sources::Bridged;
use crate::uploader::sources::rows::Key;

/// How long a request that OpenCode never marked as completed may have run.
const LONGEST_REQUEST: SignedDuration = SignedDuration::from_hours(1);

impl Store {
    /// Most machines never use the bridge, and need not look for a partner for each request.
    pub(super) fn has_bridged(&self) -> anyhow::Result<bool> {
        Ok(self.count("SELECT EXISTS (SELECT 1 FROM bridged)", [])? > 0)
    }

    /// Whether this record of OpenCode's has a pair that is sent in its place.
    pub(super) fn is_paired(&self, id: &str) -> anyhow::Result<bool> {
        Ok(self.count("SELECT 1 FROM bridged WHERE id = ? AND partner IS NOT NULL", [id])? > 0)
    }

    pub(super) fn pair_opencode_half(&self, half: &Bridged) -> anyhow::Result<()> {
        let Some(opencode) = self.request(Key::of(&half.request_id))? else { return Ok(()) };
        if !self.has_bridged()? {
            self.note_earlier_claude_halves()?;
        }
        let until = half.completed_at.map_or(opencode.at.saturating_add(LONGEST_REQUEST), Ok)?;
        let (from, until) = (opencode.at.as_millisecond(), until.as_millisecond());
        self.run(
            "INSERT INTO bridged VALUES (?1, ?2, ?3, ?4, NULL)
             ON CONFLICT (id) DO UPDATE SET at = ?2, completed_at = ?3, tokens = ?4",
            (&opencode.id, from, until, total(&opencode)),
        )?;
        let partner = "SELECT partner FROM bridged WHERE id = ? AND partner IS NOT NULL";
        if let Some(claude) = self.requests_named(partner, [&opencode.id])?.pop() {
            return self.pair(claude, &opencode);
        }
        let candidates = self.requests_named(
            "SELECT id FROM claude_halves WHERE tokens = ? AND at BETWEEN ? AND ? ORDER BY at",
            (total(&opencode), from, until),
        )?;
        let is_within = |claude: &Request| (from..=until).contains(&claude.at.as_millisecond());
        let claude = candidates.into_iter().find(|claude| is_within(claude) && is_pair(claude, &opencode));
        claude.map_or(Ok(()), |claude| self.pair(claude, &opencode))
    }

    pub(super) fn pair_claude_half(&self, key: Key) -> anyhow::Result<()> {
        let claude = self.request(key)?.ok_or(Damaged)?;
        let opencode = if claude.replaces.is_some() {
            self.requests_named("SELECT id FROM bridged WHERE partner = ?", [&claude.id])?.pop()
        } else {
            self.note_claude_half(&claude)?;
            let candidates = self.requests_named(
                "SELECT id FROM bridged INDEXED BY unpaired
                 WHERE partner IS NULL AND tokens = ? AND ? BETWEEN at AND completed_at",
                (total(&claude), claude.at.as_millisecond()),
            )?;
            let matching = candidates.into_iter().filter(|opencode| is_pair(&claude, opencode));
            matching.min_by_key(|opencode| opencode.at)
        };
        opencode.map_or(Ok(()), |opencode| self.pair(claude, &opencode))
    }

    fn note_earlier_claude_halves(&self) -> anyhow::Result<()> {
        let sessions: Vec<Session> = self.all("SELECT body FROM sessions", [], |row| body(row, 0))?;
        let of_claude = sessions.into_iter().filter(|session| session.harness == Harness::Claude);
        let of_claude: HashSet<_> = of_claude.map(|session| session.id).collect();
        self.each_stored(0, i64::MAX, |stored| {
            if of_claude.contains(stored.session) {
                self.note_claude_half(&parse(stored.json)?)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn note_claude_half(&self, claude: &Request) -> anyhow::Result<()> {
        let row = (total(claude), claude.at.as_millisecond(), &claude.id);
        self.run("INSERT OR IGNORE INTO claude_halves VALUES (?, ?, ?)", row)
    }

    /// The requests whose ids `sql` selects.
    fn requests_named(&self, sql: &str, parameters: impl Params) -> anyhow::Result<Vec<Request>> {
        self.all(sql, parameters, |row| {
            Ok(self.request(Key::of(row.get_ref(0)?.as_str()?))?.ok_or(Damaged)?)
        })
    }

    fn pair(&self, claude: Request, opencode: &Request) -> anyhow::Result<()> {
        let opencode = opencode.clone();
        self.run("UPDATE bridged SET partner = ? WHERE id = ?", [&claude.id, &opencode.id])?;
        let paired = Request {
            session_id: opencode.session_id,
            agent: opencode.agent,
            command: opencode.command,
            skill: opencode.skill,
            prompts: opencode.prompts,
            calls: opencode.calls,
            compaction: opencode.compaction || claude.compaction,
            branch: opencode.branch.or(claude.branch.clone()),
            replaces: Some(opencode.id),
            ..claude.clone()
        };
        if paired == claude { Ok(()) } else { self.put_request(&paired) }
    }
}

fn total(request: &Request) -> i64 {
    request.tokens.total().cast_signed()
}

/// OpenCode knows neither cache lifetimes nor reasoning, so those are not compared.
fn is_pair(claude: &Request, opencode: &Request) -> bool {
    let buckets = |Request { tokens, .. }: &Request| {
        (tokens.uncached_input, tokens.cache_read, tokens.cache_write(), tokens.output)
    };
    claude.replaces.is_none() && claude.tokens.total() > 0 && buckets(claude) == buckets(opencode)
}
