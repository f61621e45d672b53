//! Counts once a request that OpenCode had Claude Code run, which both of them record.
//!
//! The halves share no id. They pair when their tokens are equal and Claude's time lies within
//! OpenCode's. The pair takes the place of Claude's row, and OpenCode's is no longer sent.

use jiff::{SignedDuration, Timestamp};

use super::{Store, body};
use crate::protocol::Request;

/// How long a request that OpenCode never marked as completed may have run.
const LONGEST_REQUEST: SignedDuration = SignedDuration::from_hours(1);

impl Store {
    /// Most machines never use the bridge, and need not look for a partner for each request.
    pub(super) fn has_bridged(&self) -> anyhow::Result<bool> {
        Ok(self.count("SELECT EXISTS (SELECT 1 FROM bridged)", [])? > 0)
    }

    pub(super) fn pair_opencode_half(
        &self,
        opencode: &Request,
        completed_at: Option<Timestamp>,
    ) -> anyhow::Result<()> {
        self.index_requests()?;
        let from = opencode.at.as_millisecond();
        let until = completed_at.map_or(opencode.at.saturating_add(LONGEST_REQUEST), Ok)?.as_millisecond();
        self.run(
            "INSERT INTO bridged VALUES (?1, ?2, ?3, ?4, NULL)
             ON CONFLICT (id) DO UPDATE SET at = ?2, completed_at = ?3, tokens = ?4",
            (&opencode.id, from, until, total(opencode)),
        )?;
        let partner = self.first(
            "SELECT body FROM bridged JOIN requests ON requests.id = partner WHERE bridged.id = ?",
            [&opencode.id],
            |row| body(row, 0),
        )?;
        if let Some(claude) = partner {
            return self.pair(claude, opencode);
        }
        self.run("CREATE INDEX IF NOT EXISTS claude_requests ON requests (at) WHERE claude", [])?;
        let candidates: Vec<Request> = self.all(
            "SELECT body FROM requests WHERE claude AND at BETWEEN ? AND ? ORDER BY at",
            (from, until),
            |row| body(row, 0),
        )?;
        let claude = candidates.into_iter().find(|claude| is_pair(claude, opencode));
        claude.map_or(Ok(()), |claude| self.pair(claude, opencode))
    }

    pub(super) fn pair_claude_half(&self, claude: Request) -> anyhow::Result<()> {
        let opencode = if claude.replaces.is_some() {
            self.first(
                "SELECT body FROM bridged JOIN requests USING (id) WHERE partner = ?",
                [&claude.id],
                |row| body(row, 0),
            )?
        } else {
            let candidates: Vec<Request> = self.all(
                "SELECT body FROM bridged INDEXED BY unpaired JOIN requests USING (id)
                 WHERE partner IS NULL AND tokens = ? AND ? BETWEEN bridged.at AND completed_at",
                (total(&claude), claude.at.as_millisecond()),
                |row| body(row, 0),
            )?;
            let matching = candidates.into_iter().filter(|opencode| is_pair(&claude, opencode));
            matching.min_by_key(|opencode| opencode.at)
        };
        opencode.map_or(Ok(()), |opencode| self.pair(claude, &opencode))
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
        if paired == claude { Ok(()) } else { self.put_request(&paired, true) }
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
