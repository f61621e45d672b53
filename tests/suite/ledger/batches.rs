use serde_json::{Value, json};

use crate::support::{Server, batch, request, with};

const NOON: &str = "2026-03-09T12:00:00Z";

pub fn outcome(answer: &Value) -> [u64; 3] {
    ["accepted", "corrected", "duplicates"].map(|count| answer[count].as_u64().unwrap())
}

#[test]
fn corrections_only_move_forward_and_only_for_the_owner() {
    let server = Server::start();
    let other = server.token("other@example.com", "member");
    let fixed = with(request("x", NOON, 50), json!({ "revision": 1 }));
    for (token, row, expected, output) in [
        (&server.admin, request("x", NOON, 2), [1, 0, 0], 2),
        (&server.admin, request("x", NOON, 180), [0, 1, 0], 180),
        (&server.admin, request("x", NOON, 2), [0, 0, 1], 180),
        (&other, request("x", NOON, 999), [0, 0, 1], 180),
        (&server.admin, fixed.clone(), [0, 1, 0], 50),
        (&server.admin, request("x", NOON, 180), [0, 0, 1], 50),
        (&server.admin, fixed, [0, 0, 1], 50),
    ] {
        assert_eq!(outcome(&server.push(token, &[row])), expected);
        assert_eq!(server.by("user", "output_tokens"), json!({ "admin@example.com": output }));
    }
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn an_equal_copy_gives_the_original_its_session_time_and_missing_fields() {
    let server = Server::start();
    let copy = with(request("x", "2026-03-10T12:00:00.123456789Z", 5), json!({ "agent": "scout" }));
    let mut fork = batch("fork", "theirs", &[copy]);
    fork["sessions"][0]["started_at"] = "2026-03-10T00:00:00Z".into();
    server.push_batch(&server.admin, &fork);
    assert_eq!(outcome(&server.push_batch(&server.admin, &fork)), [0, 0, 1]);
    let original = batch("original", "mine", &[request("x", NOON, 5)]);
    assert_eq!(outcome(&server.push_batch(&server.admin, &original)), [0, 1, 0]);
    assert_eq!(outcome(&server.push_batch(&server.admin, &fork)), [0, 0, 1]);

    let rows = server.rows("/v1/usage?bucket_width=1d&group_by=project&group_by=agent");
    let found: Vec<_> =
        rows.iter().map(|row| [&row["starting_at"], &row["project"], &row["agent"]]).collect();
    assert_eq!(found, [["2026-03-09T00:00:00Z", "mine", "scout"]]);
    let sessions = server.rows("/v1/sessions");
    assert_eq!(Vec::from_iter(sessions.iter().map(|session| &session["id"])), ["original"]);
}

#[test]
fn a_bad_row_is_refused_with_its_reason_and_costs_only_itself() {
    let server = Server::start();
    let bad = [
        ("control", json!({ "model": "a\0b" })),
        ("control", json!({ "branch": "a\nb" })),
        ("control", json!({ "calls": [{ "kind": "tool", "name": "\0", "count": 1 }] })),
        ("256 bytes", json!({ "agent": "a".repeat(257) })),
        ("empty", json!({ "model": "" })),
        ("invalid value", json!({ "tokens": { "output": -5 } })),
        ("limit of 2000000000", json!({ "tokens": { "cache_read": 10_000_000_000_000_000_000_u64 } })),
        (
            "cost passes",
            json!({ "model": "x", "tokens": { "output": 2_000_000_000 }, "harness_cost_usd": "990000" }),
        ),
        ("cost passes", json!({ "model": "claude-opus-4-1", "tokens": { "output": 2_000_000_000 } })),
        ("reasoning", json!({ "tokens": { "output": 1, "reasoning": 2 } })),
        ("a day ahead", json!({ "at": "2999-01-01T00:00:00Z" })),
        ("year 2000", json!({ "at": "1970-01-01T00:00:00Z" })),
        ("unknown variant", json!({ "service_tier": "platinum" })),
    ];
    let mut rows: Vec<_> = (0..99).map(|index| request(&format!("good-{index}"), NOON, 1)).collect();
    rows.extend(
        bad.iter()
            .enumerate()
            .map(|(index, (_, fields))| with(request(&index.to_string(), NOON, 1), fields.clone())),
    );
    let answer = server.push(&server.admin, &rows);
    assert_eq!(outcome(&answer), [99, 0, 0]);
    for (index, (reason, _)) in bad.iter().enumerate() {
        let id = index.to_string();
        let rejection = answer["rejected"].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap();
        assert!(rejection["reason"].as_str().unwrap().contains(reason), "{rejection}");
    }

    let mut future = batch("ses_2", "shop", &[request("later", NOON, 1)]);
    future["sessions"][0]["harness"] = "unheard-of".into();
    let rejected = &server.push_batch(&server.admin, &future)["rejected"];
    assert_eq!((rejected.as_array().unwrap().len(), &rejected[0]["id"]), (1, &json!("later")));
    assert_eq!(
        outcome(&server.push(&server.admin, &[with(request("new", NOON, 1), json!({ "unknown": 1 }))])),
        [1, 0, 0]
    );
    assert_eq!(server.totals("")["requests"], 100);
}

#[test]
fn a_personal_id_counts_once_for_each_person() {
    let server = Server::start();
    let row = [with(request("x", NOON, 1), json!({ "personal_id": true }))];
    for token in [&server.admin, &server.token("other@example.com", "member"), &server.admin] {
        server.push(token, &row);
    }
    assert_eq!(server.by("user", "requests"), json!({ "admin@example.com": 1, "other@example.com": 1 }));
}

#[test]
fn a_device_is_told_how_far_it_has_got_without_a_gap() {
    let server = Server::start();
    for (after, through, received) in [(5, 9, 0), (0, 5, 5), (7, 9, 5), (5, 9, 9), (0, 3, 9), (9, 9, 9)] {
        let mut empty = batch("ses_1", "shop", &[]);
        empty["device"]["progress"] = json!({ "after": after, "through": through });
        assert_eq!(server.push_batch(&server.admin, &empty)["received_through"], received);
    }
}
