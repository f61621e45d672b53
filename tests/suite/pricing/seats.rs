use serde_json::{Value, json};

use super::{change, on, sonnet, table};
use crate::support::Server;

fn seat(user: &str, since: &str) -> Value {
    json!({ "user": user, "plan": "Max", "usd_per_month": "200", "provider": "anthropic", "since": since })
}

#[test]
fn a_seat_covers_its_holders_requests_on_its_days() {
    let server = Server::start();
    let holder = server.token("dev@example.com", "member");
    let elsewhere = on("gateway", "claude-sonnet-4-5", sonnet("c", "2026-03-20"));
    server.push(&holder, &[sonnet("a", "2026-02-28"), sonnet("b", "2026-03-10"), elsewhere]);
    server.push(&server.admin, &[sonnet("d", "2026-03-10")]);
    let mut held = change(&server, "POST", "/v1/seats", seat("Dev@example.com", "2026-03-01"));
    server.push(&holder, &[sonnet("e", "2026-03-25")]);
    let billed = || table(&server, "/v1/usage?group_by=billing", "billing requests cost_usd list_cost_usd");
    assert_eq!(billed(), ["metered 3 45 45", "subscription 2 0 30"]);

    let path = format!("/v1/seats/{}", held["id"]);
    held["until"] = "2026-03-25".into();
    assert_eq!(change(&server, "PUT", &path, held.clone()), held);
    assert_eq!(billed(), ["metered 4 60 60", "subscription 1 0 15"]);
    held["user"] = "admin@example.com".into();
    change(&server, "PUT", &path, held);
    assert_eq!(server.by("user", "cost_usd"), json!({ "admin@example.com": "0", "dev@example.com": "60" }));
    change(&server, "DELETE", &path, Value::Null);
    assert_eq!(billed(), ["metered 5 75 75"]);
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn idle_seats_and_bargains_both_show_and_members_see_only_their_own() {
    let server = Server::start();
    let [busy, idle] = ["busy", "idle"].map(|name| server.token(&format!("{name}@example.com"), "member"));
    server.push(
        &busy,
        &Vec::from_iter((10..30).map(|day| sonnet(&day.to_string(), &format!("2026-04-{day}")))),
    );
    change(&server, "POST", "/v1/seats", seat("idle@example.com", "2026-04-16"));
    change(&server, "POST", "/v1/seats", seat("busy@example.com", "2026-01-01"));
    // Covers the same requests in another way, so they must not be counted twice.
    let second = json!({ "user": "busy@example.com", "plan": "Go", "usd_per_month": "10", "harness": "opencode", "since": "2026-04-01" });
    change(&server, "POST", "/v1/seats", second);

    let path = "/v1/reports/seats?month=2026-04";
    let expected = [
        "idle@example.com 100 0 -100 -",
        "busy@example.com 10 0 -10 -",
        "busy@example.com 200 300 100 2026-04-29",
    ];
    assert_eq!(table(&server, path, "user fee_usd list_cost_usd saving_usd last_used_on"), expected);
    assert_eq!(server.get_as(&idle, path).json()["totals"]["fee_usd"], "100");
    assert_eq!(server.get_as(&idle, "/v1/seats").json()["totals"]["count"], 1);
    assert!(
        server.get(&format!("{path}&format=csv")).text.contains("idle@example.com,Max,,100,0,0,0,0,-100\n")
    );
    server.get_as(&idle, "/v1/reports/costs").problem(403);
}

#[test]
fn the_cost_report_follows_a_move_in_mid_month_and_equals_the_ledger() {
    let server = Server::start();
    let mover = server.token("dev@example.com", "member");
    server.join("dev@example.com", "web", "2026-01-01");
    server.join("dev@example.com", "=data", "2026-03-11");
    server.database.sql("update teams set cost_centre = 'CC-1'");
    let metered = |id, day| on("gateway", "claude-sonnet-4-5", sonnet(id, day));
    let unknown = on("gateway", "novel", sonnet("e", "2026-03-12"));
    server.push(
        &mover,
        &[
            metered("a", "2026-03-10"),
            metered("b", "2026-03-11"),
            metered("c", "2026-03-31"),
            sonnet("d", "2026-03-05"),
            unknown,
        ],
    );
    server.push(&server.admin, &[sonnet("f", "2026-03-01"), sonnet("g", "2026-04-01")]);
    change(
        &server,
        "POST",
        "/v1/discounts",
        json!({ "provider": "gateway", "percent": "10", "since": "2026-03-01" }),
    );
    change(&server, "POST", "/v1/seats", seat("dev@example.com", "2026-03-01"));

    let (path, fields) = (
        "/v1/reports/costs?month=2026-03",
        "team cost_centre metered_usd seat_fees_usd total_usd unpriced_requests",
    );
    assert_eq!(
        table(&server, path, fields),
        ["- - 15 0 15 0", "=data CC-1 27 135.48 162.48 1", "web CC-1 13.5 64.52 78.02 0"]
    );
    let ledger = table(
        &server,
        "/v1/usage?starting_at=2026-03-01&ending_at=2026-04-01&group_by=team&sort=cost_usd",
        "team cost_usd",
    );
    assert_eq!(ledger, ["web 13.5", "- 15", "=data 27"]);
    let by_centre = table(
        &server,
        &format!("{path}&through=2026-04&group_by=cost_centre"),
        "month cost_centre total_usd",
    );
    assert_eq!(by_centre, ["2026-03 - 15", "2026-03 CC-1 240.5", "2026-04 - 15", "2026-04 CC-1 200"]);

    let csv = server.get(&format!("{path}&format=csv&limit=1")).text;
    assert!(
        csv.ends_with("2026-03,false,web,CC-1,13.5,64.52,78.02,0,0,0,0\n") && !csv.contains(",=data"),
        "{csv}"
    );
    for wrong in
        ["month=March", "month=2026-03&through=2026-02", "month=2000-01&through=2026-01", "mnth=2026-03"]
    {
        server.get(&format!("/v1/reports/costs?{wrong}")).problem(400);
    }
}

#[test]
fn a_seat_covers_the_same_requests_whether_they_came_before_or_after_it() {
    let server = Server::start();
    let kinds = |day: &str| {
        let mut stand_in = on("anthropic", "opencode-default", sonnet(&format!("stand-in {day}"), day));
        stand_in["model_unknown"] = true.into();
        [stand_in, on("Anthropic", "novel", sonnet(&format!("unpriced {day}"), day)), sonnet(day, day)]
    };
    server.push(&server.admin, &kinds("2026-03-01"));
    change(&server, "POST", "/v1/seats", seat("admin@example.com", "2026-01-01"));
    server.push(&server.admin, &kinds("2026-03-02"));
    assert_eq!(server.by("billing", "requests"), json!({ "subscription": 6 }));
}
