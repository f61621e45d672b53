//! Runs the manual's chargeback page as written.

use std::path::Path;

use crate::support::{Laptop, Server, batch, isolated, request, succeed};

fn columns(file: &Path, names: &[&str]) -> Vec<String> {
    let rows =
        csv::Reader::from_path(file).unwrap().into_deserialize::<std::collections::HashMap<String, String>>();
    let mut rows: Vec<_> = rows
        .map(|row| Vec::from_iter(names.iter().map(|name| row.as_ref().unwrap()[*name].clone())).join(" "))
        .collect();
    rows.sort();
    rows
}

#[test]
fn the_manuals_chargeback_equals_the_ledger() {
    let server = Server::start();
    // A million tokens list at $15. Midnight in Berlin is 23:00 UTC until 29 March, and 22:00 after.
    for (user, harness, at, millions) in [
        ("web", "opencode", "2026-02-28T22:59:00Z", 32),
        ("web", "opencode", "2026-02-28T23:00:00Z", 1),
        ("mover", "opencode", "2026-03-15T22:59:00Z", 2),
        ("mover", "opencode", "2026-03-15T23:00:00Z", 4),
        ("data", "opencode", "2026-03-31T21:59:00Z", 8),
        ("data", "opencode", "2026-03-31T22:00:00Z", 32),
        ("infra", "claude", "2026-03-10T12:00:00Z", 16),
        ("infra", "opencode", "2026-03-10T13:00:00Z", 1),
    ] {
        let mut batch = batch(harness, "shop", &[request(at, at, millions * 1_000_000)]);
        batch["sessions"][0]["harness"] = harness.into();
        server.push_batch(&server.token(&format!("{user}@example.com"), "member"), &batch);
    }
    let page = include_str!("../../../docs/chargeback.md");
    let script: String =
        page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let laptop = Laptop::of(&server, &server.admin);
    succeed(isolated("sh", laptop.home()).envs(laptop.variables.clone()).args(["-ec", &script]));

    let [chargeback, ledger] = ["chargeback.csv", "ledger.csv"].map(|name| laptop.home().join(name));
    let bills = columns(&chargeback, &["team", "cost_centre", "metered_usd", "seat_fees_usd", "total_usd"]);
    assert_eq!(bills, ["data CC-200 162 0 162", "infra CC-300 13.5 200 213.5", "web CC-100 40.5 0 40.5"]);
    assert_eq!(server.totals("team=INFRA")["requests"], 2);
    assert_eq!(columns(&chargeback, &["team", "metered_usd"]), columns(&ledger, &["team", "cost_usd"]));
}
