//! Seeded histories, sent in any order, against sums worked out here.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{Server, batch, request, with};

/// Two months around the spring changes of the clocks.
const START: Timestamp = Timestamp::constant(1_772_323_200, 0);
const SPAN_SECONDS: i64 = 61 * 86_400;

/// A request as it was really billed.
struct Truth {
    at: Timestamp,
    model: &'static str,
    agent: &'static str,
    output: u64,
}

/// Every record of every request, each with its session, and what was billed.
fn history(random: &mut Rng, requests: usize) -> (Vec<(bool, Value)>, Vec<Truth>) {
    let (mut records, mut truths) = (Vec::new(), Vec::new());
    for index in 0..requests {
        let truth = Truth {
            at: START + SignedDuration::from_secs(random.i64(0..SPAN_SECONDS)),
            model: ["claude-sonnet-4-5", "claude-haiku-4-5", "unheard-of"][random.usize(..3)],
            agent: ["build", "scout"][random.usize(..2)],
            output: random.u64(2..5_000),
        };
        let calls = json!([{ "kind": "tool", "name": "bash", "count": 2, "failures": index % 2 }]);
        let whole = json!({ "model": truth.model, "agent": truth.agent, "calls": calls, "prompts": 1 });
        let billed = with(request(&format!("r{index}"), &truth.at.to_string(), truth.output), whole);
        let changed = |fields| with(billed.clone(), fields);
        let later = (truth.at + SignedDuration::from_hours(30)).to_string();
        records.extend(match random.u8(..5) {
            0 => vec![(false, changed(json!({ "tokens": { "output": 1 }, "calls": [] }))), (false, billed)],
            1 => vec![(true, changed(json!({ "at": later }))), (false, changed(json!({ "agent": null })))],
            2 => vec![
                (false, changed(json!({ "tokens": { "output": 9_999 } }))),
                (false, changed(json!({ "revision": 1 }))),
            ],
            3 => vec![
                (true, changed(json!({ "id": format!("worse{index}"), "model": "alias" }))),
                (false, changed(json!({ "replaces": format!("worse{index}") }))),
            ],
            _ => vec![(false, billed)],
        });
        truths.push(truth);
    }
    (records, truths)
}

/// The records shuffled into batches, some of them twice.
fn batches(random: &mut Rng, records: &[(bool, Value)]) -> Vec<Value> {
    let mut records: Vec<_> = records.iter().chain(records.iter().filter(|_| random.bool())).collect();
    random.shuffle(&mut records);
    let batch_of = |records: &[&(bool, Value)]| {
        let [mut original, fork] = [(false, "original"), (true, "fork")].map(|(forked, session)| {
            let own = records.iter().filter(|record| record.0 == forked).map(|record| record.1.clone());
            batch(session, session, &Vec::from_iter(own))
        });
        let session = with(fork["sessions"][0].clone(), json!({ "started_at": "2026-02-01T00:00:00Z" }));
        original["sessions"].as_array_mut().unwrap().push(session);
        original["requests"].as_array_mut().unwrap().extend_from_slice(fork["requests"].as_array().unwrap());
        original
    };
    records.chunks(random.usize(5..60)).map(batch_of).collect()
}

#[test]
fn any_order_and_repetition_of_batches_gives_the_same_ledger() {
    let (records, truths) = history(&mut Rng::with_seed(1), 200);
    let ledgers = [11, 12, 13, 14].map(|seed| {
        let server = Server::start();
        batches(&mut Rng::with_seed(seed), &records)
            .iter()
            .for_each(|batch| drop(server.push_batch(&server.admin, batch)));
        let output: u64 = truths.iter().map(|truth| truth.output).sum();
        assert_eq!(server.by("project", "output_tokens"), json!({ "original": output }), "seed {seed}");
        assert_eq!(server.rows("/v1/components?kind=tool")[0]["invocations"], 400, "seed {seed}");
        assert_rollups_equal_plain_sums(&server);
        server.database.sql(
            "select r.id, at, session_key, m.recorded, n.text, output, cost, prompts, tool_calls, revision
             from requests r join models m on m.id = model_id left join names n on n.id = agent_id
             where state = 0 order by 1",
        )
    });
    assert!(ledgers.iter().all(|ledger| *ledger == ledgers[0]));
}

/// By the server's own check, and by SQL that shares nothing with it.
fn assert_rollups_equal_plain_sums(server: &Server) {
    server.assert_rollups_equal_the_ledger();
    for (table, width) in [("usage_quarters", "15 minutes"), ("usage_days", "1 day")] {
        let sums = |requests: &str, from: &str| {
            server.database.sql(&format!(
                "select date_bin('{width}', at, '2000-01-01Z'), user_id, model_id, project_id, price_source,
                        sum({requests}), sum(output), sum(cost), sum(list_cost)
                 from {from} group by 1, 2, 3, 4, 5 order by 1, 2, 3, 4, 5"
            ))
        };
        assert_eq!(sums("requests", table), sums("1", "requests where state = 0"), "{table}");
    }
}

#[test]
fn racing_pushes_to_two_servers_count_each_request_once() {
    let (records, truths) = history(&mut Rng::with_seed(2), 300);
    let first = Server::start();
    let servers = [first.twin(), first];
    let tokens = ["a", "b", "c"].map(|user| servers[0].token(&format!("{user}@example.com"), "member"));
    std::thread::scope(|threads| {
        for seed in 0..6 {
            let (server, token, records) = (&servers[seed % 2], &tokens[seed % 3], &records);
            threads.spawn(move || {
                batches(&mut Rng::with_seed(seed as u64), records)
                    .iter()
                    .for_each(|batch| drop(server.push_batch(token, batch)));
            });
        }
        threads.spawn(|| crate::support::succeed(&mut servers[0].command(&["rebuild"])));
    });
    assert_eq!(servers[1].totals("")["requests"], truths.len());
    assert_rollups_equal_plain_sums(&servers[0]);
}

#[test]
fn any_period_in_any_zone_sums_exactly_its_requests() {
    let mut random = Rng::with_seed(3);
    let (records, truths) = history(&mut random, 1_500);
    let server = Server::start();
    batches(&mut random, &records).iter().for_each(|batch| drop(server.push_batch(&server.admin, batch)));
    for round in 0..80 {
        let zones = ["UTC", "Asia/Kathmandu", "America/New_York", "Europe/Berlin", "Australia/Lord_Howe"];
        let zone = random.choice(zones).unwrap();
        let mut bounds = [(); 2].map(|()| {
            let unit = random.choice([1, 900, 86_400]).unwrap();
            START + SignedDuration::from_secs(random.i64(0..SPAN_SECONDS) / unit * unit)
        });
        bounds.sort();
        let (width, label) =
            random.choice([("1d", "%F"), ("1w", "%G-%V"), ("1mo", "%Y-%m"), ("", "")]).unwrap();
        let label = |at: Timestamp| at.to_zoned(TimeZone::get(zone).unwrap()).strftime(label).to_string();
        let dimension = random.choice(["model", "agent"]).unwrap();

        let mut expected: BTreeMap<_, u64> = BTreeMap::new();
        for truth in truths.iter().filter(|truth| (bounds[0]..bounds[1]).contains(&truth.at)) {
            let group = if dimension == "model" { truth.model } else { truth.agent };
            *expected.entry((label(truth.at), group.to_owned())).or_default() += truth.output;
        }
        let period = format!("starting_at={}&ending_at={}&timezone={zone}", bounds[0], bounds[1]);
        let buckets = if width.is_empty() { String::new() } else { format!("&bucket_width={width}") };
        let rows = server.rows(&format!("/v1/usage?{period}&group_by={dimension}{buckets}"));
        let found = rows.iter().map(|row| {
            let bucket = row["starting_at"].as_str().map(|at| label(at.parse().unwrap())).unwrap_or_default();
            ((bucket, row[dimension].as_str().unwrap().to_owned()), row["output_tokens"].as_u64().unwrap())
        });
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "round {round}: {period}{buckets}");

        let requests = truths.iter().filter(|truth| (bounds[0]..bounds[1]).contains(&truth.at)).count();
        assert_eq!(
            server.get(&format!("/v1/components?{period}")).json()["totals"]["invocations"],
            2 * requests
        );
        assert_eq!(server.get(&format!("/v1/sessions?{period}")).json()["totals"]["requests"], requests);
    }
}

#[test]
fn large_batches_that_race_for_the_same_ids_count_each_once() {
    let server = Server::start();
    let tokens = ["a", "b", "c"].map(|user| server.token(&format!("{user}@example.com"), "member"));
    for round in 1..=5 {
        let push = |sender: usize| {
            let ids = (100 * sender..100 * sender + 600).map(|id| format!("{round}-{id}"));
            let requests = Vec::from_iter(ids.map(|id| request(&id, "2026-03-09T12:00:00Z", 1)));
            server.push(&tokens[sender], &requests)["accepted"].as_u64().unwrap()
        };
        let accepted = std::thread::scope(|threads| {
            [0, 1, 2].map(|sender| threads.spawn(move || push(sender))).map(|push| push.join().unwrap())
        });
        assert_eq!(accepted.iter().sum::<u64>(), 800);
        assert_eq!(server.totals("")["requests"], 800 * round);
    }
    assert_rollups_equal_plain_sums(&server);
}
