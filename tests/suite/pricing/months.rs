use serde_json::{Value, json};

use super::{audited, change, refusal, sonnet, table, usd};
use crate::support::{Server, request};

const MARCH: &str = "/v1/reports/costs?month=2026-03";
const FIGURES: &str = "team closed metered_usd seat_fees_usd late_usd adjustments_usd";

fn discount(percent: &str, since: &str) -> Value {
    json!({ "percent": percent, "since": since })
}

#[test]
fn a_closed_month_keeps_its_figures_until_it_is_reopened() {
    let server = Server::start();
    server.join("admin@example.com", "web", "2026-01-01");
    server.push(
        &server.admin,
        &[sonnet("a", "2026-03-05"), sonnet("b", "2026-03-25"), sonnet("c", "2026-04-05")],
    );
    let seat = json!({ "user": "admin@example.com", "plan": "Go", "usd_per_month": "31", "harness": "codex", "since": "2026-01-01" });
    let seat = server.post("/v1/seats", seat);
    server.post("/v1/discounts", discount("20", "2026-01-01"));
    let closed = server.post("/v1/months/2026-03/close", Value::Null);
    assert_eq!(table(&server, MARCH, FIGURES), ["web true 24 31 0 0"]);

    change(&server, "POST", "/v1/discounts", discount("60", "2026-02-01"));
    change(&server, "DELETE", &format!("/v1/seats/{}", seat["id"]), Value::Null);
    server.push(
        &server.admin,
        &[sonnet("late", "2026-03-06"), request("a", "2026-03-05T12:00:00Z", 2_000_000)],
    );
    let ledger = table(&server, "/v1/usage?bucket_width=1mo&group_by=arrival", "arrival cost_usd");
    assert_eq!(ledger, ["late 6", "on_time 30", "on_time 6"]);
    server.join("admin@example.com", "data", "2026-03-20");
    assert_eq!(server.post("/v1/months/2026-03/close", Value::Null), closed);
    assert_eq!(table(&server, MARCH, FIGURES), ["data true 0 0 0 12", "web true 24 31 6 -6"]);
    assert_eq!(server.rows("/v1/months"), [closed]);

    change(&server, "POST", "/v1/months/2026-03/reopen", Value::Null);
    assert_eq!(table(&server, MARCH, FIGURES), ["data false 6 0 0 0", "web false 18 0 0 0"]);
    assert_eq!(audited(&server).matches("month.").count(), 2);
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn a_push_that_races_the_close_is_either_in_its_figures_or_late() {
    let server = Server::start();
    let tokens = ["a", "b"].map(|name| server.token(&format!("{name}@example.com"), "member"));
    std::thread::scope(|threads| {
        for (user, token) in tokens.iter().enumerate() {
            let server = &server;
            threads.spawn(move || {
                for round in 0..30 {
                    server.push(token, &[sonnet(&format!("{user}-{round}"), "2026-03-05")]);
                    if (user, round) == (0, 10) {
                        threads.spawn(|| server.post("/v1/months/2026-03/close", Value::Null));
                    }
                }
            });
        }
    });
    let totals = &server.get(MARCH).json()["totals"];
    assert_eq!(totals["adjustments_usd"], "0");
    assert_eq!((usd(&totals["metered_usd"]) + usd(&totals["late_usd"])).to_string(), "900");
}

#[test]
fn only_a_month_that_has_ended_is_closed_and_only_a_closed_one_reopened() {
    let server = Server::start();
    assert!(refusal(&server, "POST", "/v1/months/2999-01/close", Value::Null, 409).contains("not ended"));
    assert!(refusal(&server, "POST", "/v1/months/2026-13/close", Value::Null, 400).contains("2026-13"));
    refusal(&server, "POST", "/v1/months/2026-03/reopen", Value::Null, 404);
}

#[test]
fn whatever_reaches_a_closed_month_later_shows_beside_its_figures() {
    let server = Server::start();
    server.join("admin@example.com", "web", "2026-01-01");
    server.push(&server.admin, &[sonnet("a", "2026-03-05")]);
    server.post("/v1/months/2026-03/close", Value::Null);
    server.push(&server.admin, &[super::on("gateway", "unheard-of", sonnet("late", "2026-03-06"))]);
    let seat = json!({ "user": "admin@example.com", "plan": "Go", "usd_per_month": "31", "harness": "codex", "since": "2026-01-01" });
    server.post("/v1/seats", seat);
    server.call(&server.admin, "PATCH", "/v1/teams/web", Some(&json!({ "cost_centre": "CC-2" }))).json();
    let figures = "cost_centre total_usd seat_adjustments_usd unpriced_requests";
    assert_eq!(table(&server, MARCH, figures), ["CC-2 15 31 1"]);
}
