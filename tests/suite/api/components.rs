use serde_json::{Value, json};

use crate::support::{Server, batch, request};

fn define(server: &Server, token: &str, day: u8, definitions: &[(&str, &str, &str)]) {
    let definitions = definitions.iter().map(|(name, harness, hash)| {
        json!({ "kind": "subagent", "name": name, "harness": harness, "scope": "user", "hash": hash })
    });
    let mut batch = batch("ses_1", "shop", &[]);
    batch["inventory"] = json!({ "scanned_at": format!("2026-03-{day:02}T00:00:00Z"), "definitions": Vec::from_iter(definitions) });
    server.push_batch(token, &batch);
}

fn use_scout(server: &Server, token: &str, id: &str) {
    let mut call = request(&format!("call-{id}"), "2026-03-09T12:00:00Z", 1);
    call["calls"] = json!([{ "kind": "subagent", "name": "scout", "count": 2, "failures": 1 }]);
    let mut work = request(&format!("work-{id}"), "2026-03-09T12:01:00Z", 1_000);
    work["agent"] = "scout".into();
    server.push(token, &[call, work]);
}

fn field(server: &Server, query: &str, field: &str) -> Value {
    let rows = server.rows(&format!("/v1/components?limit=2&{query}"));
    rows.iter().map(|row| json!([row["name"], row[field]])).collect()
}

#[test]
fn a_component_is_one_row_with_its_use_cost_and_versions() {
    let server = Server::start();
    let other = server.token("other@example.com", "member");
    define(&server, &server.admin, 1, &[("scout", "opencode", "v1"), ("idle", "opencode", "v1")]);
    define(&server, &other, 1, &[("scout", "claude", "v2"), ("theirs", "claude", "v1")]);
    use_scout(&server, &server.admin, "a");
    use_scout(&server, &other, "b");

    let scout = server.rows("/v1/components?search=SCO").remove(0);
    assert_eq!(
        ["invocations", "failures", "users", "total_tokens"].map(|figure| &scout[figure]),
        [4, 2, 2, 2_000]
    );
    assert_eq!(
        (&scout["cost_usd"], &scout["last_used_at"]),
        (&json!("0.03"), &json!("2026-03-09T12:01:00Z"))
    );
    assert_eq!(
        (&scout["harnesses"], &scout["models"]),
        (&json!(["opencode", "claude"]), &json!(["claude-sonnet-4-5"]))
    );
    let holders: Value = scout["versions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|version| json!([version["hash"], version["users"]]))
        .collect();
    assert_eq!(holders, json!([["v2", ["other@example.com"]], ["v1", ["admin@example.com"]]]));

    for (harness, name) in [("both", "scout"), ("claude", "theirs"), ("opencode", "idle")] {
        assert_eq!(field(&server, &format!("harness={harness}"), "harness"), json!([[name, harness]]));
    }
    assert_eq!(field(&server, "unused=true", "invocations"), json!([["idle", 0], ["theirs", 0]]));
    assert_eq!(
        field(&server, "user=admin@example.com&sort=-cost_usd", "cost_usd"),
        json!([["scout", "0.015"], ["idle", "0"]])
    );
    assert_eq!(field(&server, "starting_at=2026-03-10&search=scout", "invocations"), json!([["scout", 0]]));
    assert_eq!(field(&server, "kind=skill", "name"), json!([]));
}

#[test]
fn a_removed_definition_keeps_its_history_and_a_stale_inventory_changes_nothing() {
    let server = Server::start();
    define(&server, &server.admin, 1, &[("scout", "opencode", "v1")]);
    use_scout(&server, &server.admin, "a");
    define(&server, &server.admin, 2, &[]);
    define(&server, &server.admin, 1, &[("scout", "opencode", "v1")]);
    assert_eq!(field(&server, "", "removed"), json!([["scout", true]]));
    assert_eq!(field(&server, "", "invocations"), json!([["scout", 2]]));
    define(&server, &server.admin, 3, &[("scout", "opencode", "v1")]);
    assert_eq!(field(&server, "", "removed"), json!([["scout", false]]));
}
