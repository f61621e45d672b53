//! What is kept when a request or session is seen twice. The uploader's store and the ledger
//! both follow these rules, so a stale copy never undoes a newer one in either.

use std::cmp::Ordering;

use jiff::Timestamp;

use super::{Request, Session, tool_calls};

/// Orders sessions so that an original comes before its forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority<'a>(pub Timestamp, pub &'a str);

impl Session {
    pub fn seniority(&self) -> Seniority<'_> {
        Seniority(self.started_at, &self.id)
    }

    /// Takes in another record of this session.
    pub fn merge(&mut self, other: Self) {
        self.started_at = self.started_at.min(other.started_at);
        self.project = self.project.take().or(other.project);
        self.parent_id = self.parent_id.take().or(other.parent_id);
        self.lines_added = self.lines_added.max(other.lines_added);
        self.lines_removed = self.lines_removed.max(other.lines_removed);
    }
}

impl Request {
    /// Takes in another record of this request, and says whether that record's session now owns it.
    pub fn merge(&mut self, mine: Seniority<'_>, mut other: Self, theirs: Seniority<'_>) -> bool {
        let rank = other.rank().cmp(&self.rank());
        let other_leads = rank.then(mine.cmp(&theirs)) == Ordering::Greater;
        if other_leads {
            std::mem::swap(self, &mut other);
        }
        if rank == Ordering::Equal {
            self.fill_from(other);
        } else {
            self.replaces = self.replaces.take().or(other.replaces);
        }
        other_leads
    }

    /// A record that replaces another was made from both, so it beats either alone.
    fn rank(&self) -> (u8, u64, bool) {
        (self.revision, self.tokens.total(), self.replaces.is_some())
    }

    fn fill_from(&mut self, other: Self) {
        self.at = self.at.min(other.at);
        // Equal totals can still differ in how much they say about lifetimes and reasoning.
        let detail = |request: &Self| (request.tokens.cache_write_1h, request.tokens.reasoning);
        if detail(&other) > detail(self) {
            self.tokens = other.tokens;
        }
        if self.model_unknown && !other.model_unknown {
            (self.provider, self.model, self.model_unknown) = (other.provider, other.model, false);
            self.resolved_model = other.resolved_model;
        } else if (&self.provider, &self.model, self.model_unknown)
            == (&other.provider, &other.model, other.model_unknown)
        {
            self.resolved_model = self.resolved_model.take().or(other.resolved_model);
        }
        if self.service_tier == Default::default() {
            self.service_tier = other.service_tier;
        }
        self.harness_cost_usd = self.harness_cost_usd.or(other.harness_cost_usd);
        self.branch = self.branch.take().or(other.branch);
        self.agent = self.agent.take().or(other.agent);
        self.command = self.command.take().or(other.command);
        self.skill = self.skill.take().or(other.skill);
        self.compaction |= other.compaction;
        self.web_searches = self.web_searches.max(other.web_searches);
        self.prompts = self.prompts.max(other.prompts);
        // Whether a call was to an MCP server is told from today's settings, so a later reading may
        // know the same calls by other names. Only one that has more of them has new ones.
        let has_more = tool_calls(&other.calls) > tool_calls(&self.calls);
        for theirs in other.calls {
            let known = self.calls.iter().any(|call| (call.kind, &call.name) == (theirs.kind, &theirs.name));
            if known || has_more || !theirs.kind.is_tool() {
                let call = self.call_mut(theirs.kind, &theirs.name);
                call.count = call.count.max(theirs.count);
                call.failures = call.failures.max(theirs.failures);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{ComponentKind, Tokens};

    const ORIGINAL: Seniority<'_> = Seniority(Timestamp::UNIX_EPOCH, "original");
    const FORK: Seniority<'_> = Seniority(Timestamp::MAX, "fork");

    fn request(session: Seniority<'_>, output: u64) -> Request {
        let tokens = Tokens { output, ..Tokens::default() };
        Request { session_id: session.1.into(), tokens, ..Request::default() }
    }

    /// Merges in both orders, which must agree.
    fn merged(original: &Request, fork: &Request) -> Request {
        let (mut one, mut other) = (original.clone(), fork.clone());
        one.merge(ORIGINAL, fork.clone(), FORK);
        other.merge(FORK, original.clone(), ORIGINAL);
        assert_eq!(one, other);
        one
    }

    #[test]
    fn a_higher_revision_beats_more_tokens_which_beat_seniority() {
        let fixed = Request { revision: 1, ..request(FORK, 1) };
        assert_eq!(merged(&request(ORIGINAL, 9), &fixed), fixed);
        assert_eq!(merged(&request(ORIGINAL, 2), &request(FORK, 180)), request(FORK, 180));
    }

    #[test]
    fn an_equal_copy_fills_gaps_and_leaves_the_original_its_session() {
        let mut copy = Request { agent: Some("scout".into()), ..request(FORK, 5) };
        copy.add_call(ComponentKind::Tool, "bash", true);
        assert_eq!(merged(&request(ORIGINAL, 5), &copy), Request { session_id: "original".into(), ..copy });
    }

    #[test]
    fn the_same_call_under_another_name_is_not_a_second_call() {
        let (mut first, mut again) = (request(ORIGINAL, 5), request(FORK, 5));
        first.add_call(ComponentKind::Mcp, "notes", false);
        again.add_call(ComponentKind::Tool, "notes_find", false);
        assert_eq!(merged(&first, &again), first);
    }

    #[test]
    fn a_paired_record_keeps_its_session_against_its_unpaired_half() {
        let paired = Request { replaces: Some("half".into()), ..request(FORK, 5) };
        assert_eq!(merged(&request(ORIGINAL, 5), &paired), paired);
    }
}
