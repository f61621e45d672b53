use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use jiff::Timestamp;

use super::{Intake, Sending, Store};
use crate::protocol::{Batch, Harness, Rejection, Request, Session, Tokens};
use crate::uploader::sources::testing::Collected;
use crate::uploader::sources::{Bridged, Reading, SessionReading};
use crate::uploader::workspaces::{Rules, Workspaces};

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn request(id: impl ToString, at: i64, output: u64) -> Request {
    let tokens = Tokens { output, ..Tokens::default() };
    Request { id: id.to_string(), at: second(at), tokens, ..Request::default() }
}

fn session(harness: Harness, id: &str, requests: impl IntoIterator<Item = Request>) -> SessionReading {
    let mut read = SessionReading::new(Session::new(harness, id.into(), second(0)), None);
    requests.into_iter().for_each(|request| read.add(request));
    read
}

/// Stretches of one long history, as forks copy it and later reads correct it.
fn random_reading(seed: u64) -> Reading {
    let mut random = Rng::with_seed(seed);
    let sessions = (0..random.u8(1..4)).map(|_| {
        let (owner, first) = (["a", "b", "c"][random.usize(..3)], random.u32(..300));
        let ids = (first..first + random.u32(..90)).chain([first]);
        session(Harness::Codex, owner, ids.map(|id| request(id, random.i64(1..3), random.u64(1..4))))
    });
    Reading { sessions: sessions.collect(), ..Reading::default() }
}

fn with_rules(work: impl FnOnce(&Path, &Rules<'_>)) {
    let folder = tempfile::tempdir().unwrap();
    let workspaces = Workspaces::load(&folder.path().join("none"), folder.path()).unwrap();
    work(folder.path(), &Rules { workspaces: &workspaces, server: None, remotes: &[] });
}

/// Sends one batch to a server that takes the requests for which `takes` is true.
fn send(
    store: &Store,
    sending: &mut Sending,
    rules: &Rules<'_>,
    rows: u32,
    mut takes: impl FnMut(&Request) -> bool,
) {
    let (outgoing, mut json) = (store.outgoing(sending, rules, rows).unwrap(), Vec::new());
    outgoing.write_json(&mut json).unwrap();
    let batch: Batch = serde_json::from_slice(&json).unwrap();
    assert!(batch.requests.len() == outgoing.requests && outgoing.requests <= rows as usize);
    let has_session = |request: &Request| batch.sessions.iter().any(|one| one.id == request.session_id);
    assert!(batch.requests.iter().all(has_session));
    let rejected = batch.requests.into_iter().filter(|request| !takes(request));
    let rejected = Vec::from_iter(rejected.map(|request| Rejection { id: request.id, reason: "no".into() }));
    store.acknowledge(sending, &outgoing, &rejected).unwrap();
}

fn everything(store: &Store, rules: &Rules<'_>) -> Vec<Request> {
    let (mut sending, mut requests) = (store.sending_as("another").unwrap(), Vec::new());
    store.rewind(&mut sending, 0).unwrap();
    send(store, &mut sending, rules, 1000, |request| {
        requests.push(request.clone());
        true
    });
    requests.sort_by(|one, other| one.id.cmp(&other.id));
    requests
}

#[test]
fn each_id_is_kept_once_and_its_latest_form_is_sent_whatever_fails_or_is_cut_short() {
    for seed in 0..12 {
        with_rules(|home, rules| {
            let (mut random, mut plain) = (Rng::with_seed(seed), Collected::default());
            let mut store = Store::open(&home.join("store")).unwrap();
            let mut received = BTreeMap::new();
            let mut deliver = |store: &Store, rows, refused: Option<char>| {
                send(store, &mut store.sending_as("user").unwrap(), rules, rows, |request| {
                    let is_taken = refused.is_none_or(|digit| !request.id.ends_with(digit));
                    received.extend(is_taken.then(|| (request.id.clone(), request.clone())));
                    is_taken
                });
            };
            for _ in 0..40 {
                let reading = random.u64(..);
                match random.u8(..10) {
                    0 => store = Store::open(&home.join("store")).unwrap(),
                    1 => store.finish_read().unwrap(),
                    2 => store.retry_rejected().unwrap(),
                    3 => {
                        let failed = store.atomically(|| -> anyhow::Result<()> {
                            for id in (0..400).step_by(7) {
                                store
                                    .put_request(&Request { session_id: "a".into(), ..request(id, 1, 9) })?;
                            }
                            anyhow::bail!("the disk is full")
                        });
                        assert!(failed.is_err());
                    }
                    4 | 5 => deliver(&store, random.u32(1..120), Some(random.digit(10))),
                    _ => {
                        let readings = vec![("test", random_reading(reading))];
                        Intake::new(home, rules).store(&store, readings).unwrap();
                        plain.add(random_reading(reading));
                    }
                }
            }
            store.retry_rejected().unwrap();
            deliver(&store, 1000, None);
            assert_eq!((store.waiting_requests().unwrap(), store.rejections().unwrap().len()), (0, 0));

            let mut expected: Vec<_> = plain.requests().into_iter().cloned().collect();
            expected.sort_by(|one, other| one.id.cmp(&other.id));
            assert_eq!(Vec::from_iter(received.into_values()), expected, "seed {seed}");
            assert_eq!(everything(&store, rules), expected, "seed {seed}");
            assert_eq!(store.activity().unwrap()[0].1, expected.len() as u64);
        });
    }
}

#[test]
fn the_halves_of_a_bridged_request_pair_in_any_order_and_with_no_other() {
    let claude = |id, at, output| session(Harness::Claude, "claude", [request(id, at, output)]);
    let half = |index| match index {
        0 => SessionReading {
            bridged: vec![Bridged { request_id: "opencode".into(), completed_at: Some(second(20)) }],
            ..session(Harness::Opencode, "opencode", [request("opencode", 10, 5)])
        },
        1 => claude("pair", 15, 5),
        2 => claude("pair", 15, 1),
        3 => claude("later", 21, 5),
        _ => session(Harness::Codex, "codex", [request("codex", 12, 5)]),
    };
    for seed in 0..40 {
        with_rules(|home, rules| {
            let (store, mut order) = (Store::rehearsal(None).unwrap(), [0, 0, 1, 1, 2, 3, 4]);
            Rng::with_seed(seed).shuffle(&mut order);
            for index in order {
                let reading = Reading { sessions: vec![half(index)], ..Reading::default() };
                Intake::new(home, rules).store(&store, vec![("test", reading)]).unwrap();
            }
            assert_eq!(store.waiting_requests().unwrap(), 3);
            let sent = everything(&store, rules);
            let sent = sent.iter().map(|one| (&*one.id, &*one.session_id, one.replaces.as_deref()));
            let expected =
                [("codex", "codex", None), ("later", "claude", None), ("pair", "opencode", Some("opencode"))];
            assert_eq!(Vec::from_iter(sent), expected, "{order:?}");
        });
    }
}

#[test]
fn requests_that_get_another_turn_take_no_more_runs_than_before() {
    with_rules(|home, rules| {
        let store = Store::rehearsal(None).unwrap();
        let sessions = vec![session(Harness::Codex, "a", (0..300).map(|id| request(id, 1, 1)))];
        Intake::new(home, rules)
            .store(&store, vec![("test", Reading { sessions, ..Reading::default() })])
            .unwrap();
        let runs = || store.count("SELECT count(*) FROM runs", []).unwrap();
        let before = runs();
        send(&store, &mut store.sending_as("user").unwrap(), rules, 1000, |_| false);
        store.retry_rejected().unwrap();
        assert_eq!((runs(), store.waiting_requests().unwrap()), (before, 300));
    });
}

#[test]
fn whatever_is_wrong_with_its_rows_is_damage_but_a_newer_format_is_not() {
    let changes = [
        "DELETE FROM sessions",
        "UPDATE sessions SET place = 9",
        "UPDATE runs SET lines = 7",
        "UPDATE runs SET lowest = 'x'",
        "UPDATE runs SET session = cast(x'ff' AS TEXT)",
        "UPDATE runs SET lines = substr(lines, 2)",
        "UPDATE runs SET lines = substr(lines, 1, 40)",
        "PRAGMA user_version = 2",
    ];
    for change in changes {
        with_rules(|home, rules| {
            let read = |id| -> anyhow::Result<Store> {
                let store = Store::open(&home.join("store"))?;
                let sessions = vec![session(Harness::Codex, id, [request(1, 1, 1)])];
                Intake::new(home, rules)
                    .store(&store, vec![("test", Reading { sessions, ..Reading::default() })])?;
                store.finish_read().map(|()| store)
            };
            read("a").unwrap().connection.execute_batch(change).unwrap();
            let cut = Store::open(&home.join("store"))
                .and_then(|store| store.outgoing(&store.sending_as("user")?, rules, 9));
            for error in [cut.err().expect(change), read("b").err().expect(change)] {
                assert_eq!(Store::is_damage(&error), !change.starts_with("PRAGMA"), "{change}: {error}");
            }
        });
    }
}
