//! Gives each request the best counts there are: its record, else its row, else its share of a total.

use jiff::{SignedDuration, Timestamp};

use super::{Open, Session};
use crate::protocol::{Harness, Request, Tokens};
use crate::uploader::sources::copilot::event::{Event, Reply, Shutdown, SideCall, UsageRecord};
use crate::uploader::sources::copilot::shutdown::combine;
use crate::uploader::sources::copilot::table::{Row, row_id};
use crate::uploader::sources::lines::{OpenRequest, Output, names};
use crate::uploader::sources::request_id;

/// A row is written before its reply is logged, but its time may be rounded.
const ROW_SLACK: SignedDuration = SignedDuration::from_secs(1);

impl Session {
    /// Whether a row belongs with events that have been left behind, which must then be read again.
    pub fn is_late(&self, row: &Row) -> bool {
        row.at.duration_since(self.abandoned_at) <= ROW_SLACK
    }

    fn raise(&mut self, index: usize, tokens: Tokens) -> &mut Request {
        let request = self.open[index].request.edit();
        let raised = combine(request.tokens, tokens, u64::max);
        self.totals.itemised.add(&request.model, 0, combine(raised, request.tokens, u64::saturating_sub));
        request.tokens = raised;
        request
    }

    pub(super) fn record(&mut self, event: Event<UsageRecord>, output: &mut Output<'_>) {
        let Some(usage) = &event.data.usage else { return };
        self.has_records = true;
        let own_key = usage.is_byok == Some(true);
        self.provider =
            usage.provider_type.as_deref().filter(|_| own_key).and_then(names::name).map(Into::into);
        let accounting = usage.accounting.as_ref();
        let key = usage.api_call_id.as_ref().or_else(|| accounting?.usage_id.as_ref()).unwrap_or(&event.id);
        let index = self.request(&event, key, usage.model.as_deref(), output);
        let payer = accounting.and_then(|accounting| accounting.source_session_id.as_ref());
        let model = usage.model.as_deref().unwrap_or_default();
        let row = row_id(event.agent_id.as_ref().or(payer).unwrap_or(&self.place.id), model, usage.tokens());
        self.discard_row(&row, usage.tokens());
        self.raise(index, usage.tokens()).replaces = Some(row);
        self.open[index].unpaid_since = None;
    }

    pub(super) fn reply(&mut self, event: Event<Reply>, output: &mut Output<'_>) {
        let key = event.data.api_call_id.as_ref().unwrap_or(&event.id);
        let index = self.request(&event, key, event.data.model.as_deref(), output);
        if let Some(output) = event.data.output_tokens {
            self.raise(index, Tokens { output, ..Tokens::default() });
        }
        self.claim_rows();
    }

    /// Gives each reply without a usage record the last row that its thread wrote while making it.
    pub(super) fn claim_rows(&mut self) {
        for index in 0..self.open.len() {
            let Open { request, thread, unpaid_since: Some(since), .. } = &self.open[index] else { continue };
            let fits = |row: &Row| {
                !row.compaction
                    && row.agent_id.as_deref().unwrap_or_default() == thread
                    && (request.model_unknown || names::model(&row.model).as_ref() == Some(&request.model))
                    && [0, row.tokens.output].contains(&request.tokens.output)
            };
            let before =
                self.rows.iter().rposition(|row| *since < row.at && row.at <= request.at && fits(row));
            let near = || {
                self.rows
                    .iter()
                    .position(|row| row.at.duration_since(request.at).abs() <= ROW_SLACK && fits(row))
            };
            // A fork's copies have their rows in the original session.
            let Some(found) = before.or_else(near).filter(|_| request.at >= self.place.started_at) else {
                continue;
            };
            let row = self.rows.remove(found);
            self.raise(index, row.tokens).replaces = Some(row.id(&self.place.id));
            self.open[index].unpaid_since = None;
        }
    }

    fn discard_row(&mut self, id: &str, tokens: Tokens) {
        let session = &self.place.id;
        if let Some(found) =
            self.rows.iter().position(|row| row.tokens.output == tokens.output && row.id(session) == id)
        {
            self.rows.remove(found);
        }
    }

    /// A request that answers no prompt and calls nothing.
    fn aside<D>(&self, event: &Event<D>, key: &str, model: Option<&str>, tokens: Tokens) -> OpenRequest {
        let mut request = Request { tokens, ..Request::default() };
        let thread = event.agent_id.as_deref().unwrap_or_default();
        self.describe(&mut request, request_id(Harness::Copilot, &[&key]), event.timestamp, thread, model);
        request.into()
    }

    pub(super) fn side_call(&mut self, event: Event<SideCall>, output: &mut Output<'_>) {
        let (call, Some(tokens)) = (&event.data, event.data.tokens()) else { return };
        let key = call.model_call.api_id.as_ref().or(call.request_id.as_ref()).unwrap_or(&event.id);
        let mut request = self.aside(&event, key, call.model_call.model.as_deref(), tokens);
        request.flush(&self.place_of(event.agent_id.as_deref().unwrap_or_default(), event.timestamp), output);
        self.side_call = Some(request);
    }

    pub(super) fn compaction(&mut self, event: Event<UsageRecord>, output: &mut Output<'_>) {
        let Some(usage) = &event.data.usage else { return };
        let (tokens, model) = (usage.tokens(), usage.model.as_deref());
        let same = |call: &mut OpenRequest| {
            (call.tokens.input(), call.tokens.output) == (tokens.input(), tokens.output)
        };
        let key = event.data.request_id.as_ref().unwrap_or(&event.id);
        let mut open = self.side_call.take_if(same).unwrap_or_else(|| self.aside(&event, key, model, tokens));
        let request = open.edit();
        let row = row_id("", model.unwrap_or(&request.model), tokens);
        self.discard_row(&row, tokens);
        (request.compaction, request.replaces) = (true, Some(row));
        open.close(&self.place_of(event.agent_id.as_deref().unwrap_or_default(), event.timestamp), output);
    }

    pub(super) fn shutdown(&mut self, event: &Event<Shutdown>, output: &mut Output<'_>) {
        for row in self.rows.iter().filter(|row| !row.compaction && row.at <= event.timestamp) {
            self.totals.itemised.add(&row.model, 0, row.tokens);
        }
        let replied: Vec<_> = self.totals.itemised.0.keys().cloned().collect();
        let (remainders, changes) = self.totals.close(&event.data);
        let is_copy = event.timestamp < self.place.started_at && self.place.started_at != Timestamp::MAX;
        if !is_copy && (changes.lines_added > 0 || changes.lines_removed > 0) {
            let (added, removed) = self.place.lines.unwrap_or_default();
            let lines =
                (added.saturating_add(changes.lines_added), removed.saturating_add(changes.lines_removed));
            self.place.lines = Some(lines);
            output.session(&self.place_of("", event.timestamp));
        }
        let lacks_input = self.open.iter().any(|open| open.unpaid_since.is_some());
        self.has_unknown_total |= remainders.is_none() && lacks_input;
        for (model, (requests, tokens)) in remainders.unwrap_or_default().0 {
            let unpaid = |open: &Open| open.unpaid_since.is_some() && open.request.model == model;
            let unpaid: Vec<_> = (0..self.open.len()).filter(|index| unpaid(&self.open[*index])).collect();
            let mut total = self.aside(event, &format!("{}/{model}", event.id), Some(&model), tokens);
            if unpaid.iter().any(|index| self.open[*index].request.tokens.output > 0) {
                self.share_out(&unpaid, tokens);
            } else if !unpaid.is_empty() || (requests > 0 && !replied.contains(&model) && self.last_row == 0)
            {
                // The table may hold a copy's requests under the original session.
                if !(is_copy && self.has_table) {
                    total.edit().from_total = true;
                    total.close(&self.place_of("", event.timestamp), output);
                }
            } else if self.last_row > 0 && !self.has_records && replied.contains(&model) {
                // Rows have paid for it all, so the total must not count if it is ever read without them.
                let id = request_id(Harness::Copilot, &[&total.id, &"itemised"]);
                let replaces = Some(total.id.clone());
                let marker = Request { id, replaces, tokens: Tokens::default(), ..(*total).clone() };
                output.request(&self.place_of("", event.timestamp), marker);
            }
        }
        self.end_process();
        self.release(output);
        self.threads.retain(|agent_id, _| agent_id.is_empty());
    }

    /// Adds a total's remainder to replies that kept only their output, so that their number stays
    /// right. Input goes to one that no component would be charged for, if there is one.
    fn share_out(&mut self, unpaid: &[usize], remainder: Tokens) {
        let is_plain = |request: &Request| [&request.agent, &request.command, &request.skill] == [&None; 3];
        let plain = unpaid.iter().rfind(|index| is_plain(&self.open[**index].request));
        let carrier = plain.or(unpaid.last());
        let mut reasoning = remainder.reasoning;
        for index in unpaid {
            let request = self.open[*index].request.edit();
            if carrier == Some(index) {
                request.tokens = combine(request.tokens, remainder, u64::saturating_add);
                request.from_total = unpaid.len() > 1;
            }
            request.tokens.reasoning = reasoning.min(request.tokens.output);
            reasoning -= request.tokens.reasoning;
        }
    }
}
