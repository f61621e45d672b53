//! Usage that shows only in a session's running totals: titles, side questions, web searches.
//!
//! A remainder is a total, less the one before, less the requests between them. The ledger keeps the
//! largest figure it is sent, so wherever a term is in doubt nothing is sent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::line::CostState;
use super::transcript::provider;
use crate::protocol::{Harness, Request, Tokens};
use crate::uploader::sources::lines::{Output, Place, names};
use crate::uploader::sources::request_id;

/// Input, cache read, cache write and output, then what older totals lack: 1-hour writes, reasoning, searches.
type Counts = [i64; 7];
const BILLED: usize = 4;

/// Counts per model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums(Vec<(String, Counts)>);

impl Sums {
    /// Adds a request, or with a `sign` of -1 takes it back.
    pub fn count(&mut self, request: &Request, sign: i64) {
        let tokens = request.tokens;
        let counts = [
            tokens.uncached_input,
            tokens.cache_read,
            tokens.cache_write(),
            tokens.output,
            tokens.cache_write_1h,
            tokens.reasoning,
            request.web_searches.into(),
        ];
        self.add(&request.model, counts.map(u64::cast_signed), sign);
    }

    fn add(&mut self, model: &str, counts: Counts, sign: i64) {
        let known = self.0.iter().position(|(known, _)| known == model || family(known) == family(model));
        let index = known.unwrap_or_else(|| {
            self.0.push((model.into(), Counts::default()));
            self.0.len() - 1
        });
        for (sum, count) in self.0[index].1.iter_mut().zip(counts) {
            *sum = sum.saturating_add(count.saturating_mul(sign));
        }
    }

    fn less(mut self, other: &Self) -> Self {
        other.0.iter().for_each(|(model, counts)| self.add(model, *counts, -1));
        self
    }

    fn is_possible(&self) -> bool {
        self.0.iter().all(|(_, counts)| counts[..BILLED].iter().all(|count| *count >= 0))
    }

    fn size(&self) -> i64 {
        self.0.iter().flat_map(|(_, counts)| counts).fold(0, |sum, count| sum.saturating_add(*count))
    }
}

/// Totals name a model as it was asked for (`us.anthropic.claude-x-v1:0[1m]`), replies as it answered.
fn family(model: &str) -> &str {
    let model = &model[model.find("claude-").unwrap_or(0)..];
    let model = model.split(['[', '@', ':']).next().unwrap_or(model);
    let model = model.strip_suffix("-v1").or(model.strip_suffix("-v2")).unwrap_or(model);
    let is_date = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
    model.rsplit_once('-').filter(|(_, last)| is_date(last)).map_or(model, |(undated, _)| undated)
}

/// Consecutive requests that one process made. Times here are Unix milliseconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub at: i64,
    pub sums: Sums,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Total {
    /// When counting began. A fork that inherits the totals inherits this too.
    start: i64,
    /// The last reply or compaction before it, by which a fork made here finds it.
    anchor: i64,
    /// The last line before it.
    pub at: i64,
    /// The first line after it.
    pub next: i64,
    sums: Sums,
    lines: (u32, u32),
    /// The size of the remainder that was last sent.
    sent: i64,
}

impl Total {
    pub fn new(state: CostState, anchor: i64, at: i64) -> Self {
        let mut sums = Sums::default();
        for (model, usage) in state.model_usage {
            let counts = [
                usage.input_tokens,
                usage.cache_read_input_tokens,
                usage.cache_creation_input_tokens,
                usage.output_tokens,
                usage.cache_creation_ephemeral_1h_input_tokens,
                usage.thinking_tokens,
                usage.web_search_requests,
            ];
            let model = names::model(&model).unwrap_or_else(|| names::UNKNOWN.into());
            sums.add(&model, counts.map(u64::cast_signed), 1);
        }
        let lines = (state.total_lines_added, state.total_lines_removed);
        Self { start: state.start_time, anchor, at, next: i64::MAX, sums, lines, sent: 0 }
    }

    pub fn repeats(&self, other: &Self) -> bool {
        (self.start, self.anchor, &self.sums) == (other.start, other.anchor, &other.sums)
    }

    fn note_key(&self, anchor: i64) -> String {
        format!("{}/{anchor}", self.start)
    }
}

/// A total as a fork sees it.
type Baseline = (Sums, (u32, u32));

/// What a session's files say about the requests that its totals cover.
pub struct Itemised<'a> {
    pub runs: Vec<&'a Run>,
    /// When requests were made whose own records are missing or unfinished.
    pub gaps: Vec<i64>,
    /// The last reply or compaction that was copied from another session.
    pub copied_through: Option<i64>,
    pub provider: &'a str,
}

/// Sends each remainder that has changed, and says why if one cannot be known.
pub fn settle(
    totals: &mut [Total],
    itemised: &Itemised<'_>,
    place: &Place,
    output: &mut Output<'_>,
) -> Option<&'static str> {
    let copied_through = itemised.copied_through.unwrap_or(i64::MIN);
    for group in totals.chunk_by(|one, other| (one.start, one.anchor) == (other.start, other.anchor)) {
        if group[0].anchor > copied_through {
            let baselines: Vec<_> = group.iter().map(|total| (&total.sums, total.lines)).collect();
            output.note(group[0].note_key(group[0].anchor), &baselines);
        }
    }
    let (mut doubt, mut lines) = (None, (0_u32, 0_u32));
    let mut fell_short = false;
    for index in 0..totals.len() {
        let (earlier, [total, ..]) = totals.split_at_mut(index) else { break };
        let from = earlier.last().map_or(i64::MIN, |previous| previous.next);
        let covered = from.max(total.start).max(copied_through.saturating_add(1))..total.next;
        let baselines: Vec<Baseline> = match earlier.iter().rfind(|earlier| earlier.start == total.start) {
            Some(previous) => vec![(previous.sums.clone(), previous.lines)],
            None if total.start <= copied_through => {
                output.recall(&total.note_key(copied_through)).unwrap_or_default()
            }
            None => vec![Baseline::default()],
        };
        let runs = itemised.runs.iter().filter(|run| covered.contains(&run.at));
        let rest = runs.fold(total.sums.clone(), |rest, run| rest.less(&run.sums));
        let mut remainders = baselines.iter().rev().map(|(sums, lines)| (rest.clone().less(sums), lines));
        let Some((remainder, before)) = remainders.find(|(remainder, _)| remainder.is_possible()) else {
            doubt = Some("the total before them is not known");
            fell_short = !baselines.is_empty();
            continue;
        };
        // What the last total lacked may be a second process's requests, which this one would count again.
        if std::mem::take(&mut fell_short) {
            continue;
        }
        lines.0 = lines.0.saturating_add(total.lines.0.saturating_sub(before.0));
        lines.1 = lines.1.saturating_add(total.lines.1.saturating_sub(before.1));
        if itemised.gaps.iter().any(|gap| covered.contains(gap)) {
            doubt = Some("the record of a sub-agent or compaction is missing or unfinished");
        } else if std::mem::replace(&mut total.sent, remainder.size()) != remainder.size() {
            for (running, (_, counts)) in total.sums.0.iter().zip(&remainder.0) {
                let request = request(total, running, counts, itemised.provider);
                if request.tokens.total() > 0 || request.web_searches > 0 {
                    output.request(place, request);
                }
            }
        }
    }
    if lines != (0, 0) {
        output.session(&Place { lines: Some(lines), ..place.clone() });
    }
    doubt
}

fn request(total: &Total, (model, running): &(String, Counts), remainder: &Counts, usual: &str) -> Request {
    let [uncached_input, cache_read, written, output, hour, reasoning, searches] =
        remainder.map(|count| count.max(0).cast_unsigned());
    let cache_write_1h = hour.min(written);
    let cache_write_5m = written - cache_write_1h;
    let [input_so_far, read_so_far, written_so_far, output_so_far, ..] = running;
    Request {
        id: request_id(
            Harness::Claude,
            &[&total.start, model, input_so_far, read_so_far, written_so_far, output_so_far],
        ),
        at: Timestamp::from_millisecond(total.at.max(total.start)).unwrap_or_default(),
        provider: provider(model, "").unwrap_or(usual).into(),
        model: model.clone(),
        tokens: Tokens { uncached_input, cache_read, cache_write_5m, cache_write_1h, output, reasoning },
        web_searches: searches.try_into().unwrap_or(u16::MAX),
        from_total: true,
        ..Request::default()
    }
}
