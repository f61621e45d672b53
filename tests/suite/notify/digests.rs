use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::hook::Hook;
use super::{patch, spend_at};
use crate::support::{Server, batch};

fn days_ago(days: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(24 * days)
}

#[test]
fn each_period_is_reported_once_with_the_figures_of_the_usage_api() {
    let (server, hook) = (Server::start(), Hook::start());
    let _twin = server.twin();
    for (project, cents) in [("dear", 300), ("cheap", 30)] {
        server.push_batch(&server.admin, &batch(project, project, &[spend_at(project, days_ago(1), cents)]));
    }
    let mut elsewhere = batch("ses_claude", "dear", &[spend_at("claude", days_ago(1), 900)]);
    elsewhere["sessions"][0]["harness"] = "claude".into();
    server.push_batch(&server.admin, &elsewhere);
    server.push(&server.admin, &[spend_at("earlier", days_ago(2), 3)]);
    server.post(
        "/v1/digests",
        json!({
            "name": "Daily", "every": "1d", "hour": 0, "filter": { "harness": ["opencode"] },
            "group_by": ["project"], "top": 1, "webhook_url": hook.url,
        }),
    );
    // As if no server had run for two days.
    server.database.sql("update digests set first_day = first_day - 2");

    let messages = hook.wait_for(2);
    assert_eq!(messages[0].json()["data"]["totals"]["cost_usd"], "0.03");
    let (data, text) = (&messages[1].json()["data"], messages[1].json()["text"].take());
    let [start, end] = ["starting_at", "ending_at"].map(|edge| data[edge].as_str().unwrap());
    assert_eq!(
        data["totals"],
        server.totals(&format!("harness=opencode&starting_at={start}&ending_at={end}"))
    );
    let expected = [
        "$3.30 for 2 requests, against $0.03 in the period before.",
        "• dear: $3.00 for 1 request",
        "• the rest: $0.30",
    ];
    assert_eq!(Vec::from_iter(text.as_str().unwrap().lines().skip(1)), expected);
    let next_at: Timestamp = server.get("/v1/digests/1").json()["next_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(next_at, end.parse::<Timestamp>().unwrap() + SignedDuration::from_hours(24));
}

#[test]
fn a_filter_follows_a_renamed_team_and_never_widens_when_that_is_deleted() {
    let (server, hook) = (Server::start(), Hook::start());
    server.join("admin@example.com", "web", "2020-01-01");
    server.push(&server.admin, &[spend_at("a", days_ago(1), 300)]);
    server.post(
        "/v1/digests",
        json!({ "name": "Web", "every": "1d", "filter": { "team": ["web"] }, "webhook_url": hook.url }),
    );

    patch(&server, "/v1/teams/web", json!({ "name": "storefront" }));
    server.post("/v1/digests/1/send", json!({}));
    for path in ["/v1/memberships/1", "/v1/teams/storefront"] {
        server.call(&server.admin, "DELETE", path, None).json();
    }
    patch(&server, "/v1/digests/1", json!({ "name": "Gone" }));
    server.post("/v1/digests/1/send", json!({}));

    let totals = hook.data(2, "totals");
    assert_eq!((&totals[0]["cost_usd"], &totals[1]["cost_usd"]), (&json!("3"), &json!("0")));
}

#[test]
fn a_digest_is_checked_scheduled_in_its_own_zone_changed_and_deleted() {
    let (server, hook) = (Server::start(), Hook::start());
    let sound = json!({ "name": "Weekly", "every": "1w", "filter": { "timezone": "Asia/Kathmandu" }, "webhook_url": hook.url });
    for (field, value, cause) in [
        ("filter", json!({ "harness": ["both"] }), "both"),
        ("filter", json!({ "modle": ["m"] }), "modle"),
        ("filter", json!({ "starting_at": "2026-01-01" }), "no dates"),
        ("filter", json!({ "timezone": "Mars/Olympus" }), "Mars/Olympus"),
        ("hour", json!(24), "`hour`"),
        ("top", json!(0), "`top`"),
        ("webhook_url", json!(""), "`webhook_url`"),
    ] {
        let mut body = sound.clone();
        body[field] = value;
        let detail = server.call(&server.admin, "POST", "/v1/digests", Some(&body)).problem(400);
        assert!(detail.contains(cause), "{detail}");
    }
    let when = |digest: &serde_json::Value, format| {
        digest["next_at"].as_str().unwrap().parse::<Timestamp>().unwrap().strftime(format).to_string()
    };
    let made = server.post("/v1/digests", sound);
    let path = format!("/v1/digests/{}", made["id"]);
    assert_eq!(when(&made, "%a %R"), "Mon 03:15");
    assert_eq!(when(&patch(&server, &path, json!({ "every": "1mo", "hour": 12 })), "%d %R"), "01 06:15");
    server.call(&server.admin, "DELETE", &path, None).json();
    assert!(server.rows("/v1/digests").is_empty());
}
