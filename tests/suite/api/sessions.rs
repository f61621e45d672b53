use serde_json::{Value, json};

use crate::support::{Server, batch, request};

/// A session at $0.015 for each of `minutes`, with a tool call each.
fn push_session(server: &Server, id: &str, fields: Value, minutes: &[u8]) {
    let rows = minutes.iter().map(|minute| {
        let mut row = request(&format!("at-{minute}"), &format!("2026-03-09T12:{minute:02}:00Z"), 1_000);
        row["calls"] = json!([{ "kind": "tool", "name": "bash", "count": 1 }, { "kind": "skill", "name": "tidy", "count": 1 }]);
        row["prompts"] = u8::from(*minute == minutes[0]).into();
        row
    });
    let mut batch = batch(id, "shop", &Vec::from_iter(rows));
    batch["sessions"][0]["started_at"] = "2026-03-09T12:00:00Z".into();
    batch["sessions"][0].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    server.push_batch(&server.admin, &batch);
}

fn family() -> Server {
    let server = Server::start();
    push_session(&server, "fork", json!({ "started_at": "2026-03-09T12:40:00Z" }), &[1, 2, 41]);
    push_session(&server, "root", json!({ "lines_added": 12, "lines_removed": 3 }), &[1, 2, 30]);
    push_session(&server, "child", json!({ "parent_id": "root" }), &[5, 6]);
    push_session(&server, "grandchild", json!({ "parent_id": "child" }), &[7]);
    server
}

fn listed(server: &Server, query: &str, field: &str) -> Value {
    server
        .rows(&format!("/v1/sessions?limit=3&{query}"))
        .iter()
        .map(|row| json!([row["id"], row[field]]))
        .collect()
}

#[test]
fn a_session_shows_its_own_cost_and_that_with_its_sub_agents() {
    let server = family();
    let latest_first =
        json!([["fork", "0.015"], ["root", "0.045"], ["grandchild", "0.015"], ["child", "0.03"]]);
    assert_eq!(listed(&server, "", "cost_usd"), latest_first);
    let dearest = listed(&server, "sort=-cost_usd", "cost_with_subagents_usd");
    assert_eq!([&dearest[0], &dearest[1]], [&json!(["root", "0.09"]), &json!(["child", "0.045"])]);
    assert_eq!(listed(&server, "sort=-started_at", "requests")[0], json!(["fork", 1]));
    assert_eq!(listed(&server, "search=GRAND", "parent_id"), json!([["grandchild", "child"]]));
    assert_eq!(listed(&server, "ending_at=2026-03-09T12:01:30Z", "tool_calls"), json!([["root", 1]]));
    let totals = &server.get("/v1/sessions?limit=1").json()["totals"];
    assert_eq!((&totals["sessions"], &totals["cost_usd"]), (&json!(4), &server.totals("")["cost_usd"]));
}

#[test]
fn a_session_has_a_timeline_and_its_children() {
    let server = family();
    let root = server.get("/v1/sessions/root").json();
    let figures = ["prompts", "requests", "tool_calls", "duration_seconds", "lines_added", "lines_removed"];
    assert_eq!(figures.map(|figure| &root[figure]), [1, 3, 3, 1_800, 12, 3]);
    assert_eq!(root["models"][0]["cost_with_subagents_usd"], "0.09");
    assert_eq!(root["children"].as_array().unwrap().len(), 1);
    let times: Vec<_> = root["timeline"].as_array().unwrap().iter().map(|entry| &entry["at"]).collect();
    assert_eq!(times, ["2026-03-09T12:01:00Z", "2026-03-09T12:02:00Z", "2026-03-09T12:30:00Z"]);
    assert_eq!(root["timeline"][0]["calls"].as_array().unwrap().len(), 2);
    assert_eq!(server.get("/v1/sessions/fork?format=csv").text.lines().count(), 2);
}

#[test]
fn sessions_that_name_each_other_as_parent_still_answer() {
    let server = Server::start();
    push_session(&server, "one", json!({ "parent_id": "other" }), &[1]);
    push_session(&server, "other", json!({ "parent_id": "one" }), &[2]);
    assert_eq!(listed(&server, "", "cost_with_subagents_usd"), json!([["other", "0.03"], ["one", "0.03"]]));
}

#[test]
fn a_harness_without_token_counts_shows_them_as_unknown() {
    let server = Server::start();
    let mut activity = batch("chat", "shop", &[request("x", "2026-03-09T12:00:00Z", 0)]);
    activity["sessions"][0]["harness"] = "cursor".into();
    activity["requests"][0]["prompts"] = 4.into();
    server.push_batch(&server.admin, &activity);
    let session = server.rows("/v1/sessions").remove(0);
    assert_eq!(
        [&session["prompts"], &session["total_tokens"], &session["cost_usd"]],
        [&json!(4), &Value::Null, &Value::Null]
    );
    assert_eq!(server.by("harness", "requests"), json!({}));
}

#[test]
fn a_request_stays_in_the_timeline_wherever_a_correction_moves_it() {
    let server = Server::start();
    for (revision, at) in ["12:00:10", "12:00:40", "12:00:05", "13:30:00", "09:00:00"].into_iter().enumerate()
    {
        let mut row = request("x", &format!("2026-03-09T{at}Z"), 1);
        row["revision"] = revision.into();
        server.push(&server.admin, &[row.clone()]);
        assert_eq!(server.get("/v1/sessions/ses_1").json()["timeline"][0]["at"], row["at"]);
    }
}

#[test]
fn a_download_has_each_session_once_while_pushes_reorder_them() {
    const SESSIONS: usize = 10_100;
    let server = Server::start();
    let push = |sessions: std::ops::Range<usize>, at: &str| {
        let mut all = batch("none", "shop", &[]);
        for id in sessions.map(|session| session.to_string()) {
            let mut one = batch(&id, "shop", &[request(&format!("{id}-{at}"), at, 1)]);
            for rows in ["sessions", "requests"] {
                all[rows].as_array_mut().unwrap().push(one[rows][0].take());
            }
        }
        server.push_batch(&server.admin, &all);
    };
    push(0..100, "2026-03-09T11:00:00Z");
    for first in [100, 5_100] {
        push(first..first + 5_000, "2026-03-09T12:00:00Z");
    }
    let file = std::thread::scope(|threads| {
        let download = threads.spawn(|| server.get("/v1/sessions?format=csv").text);
        for session in (0..100).take_while(|_| !download.is_finished()) {
            push(session..session + 1, "2026-03-09T13:00:00Z");
        }
        download.join().unwrap()
    });
    let ids = Vec::from_iter(file.lines().skip(1).filter_map(|line| line.split(',').next()));
    assert_eq!([ids.len(), std::collections::BTreeSet::from_iter(&ids).len()], [SESSIONS; 2]);
}
