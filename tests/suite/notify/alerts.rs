use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::hook::Hook;
use super::{budget, patch, spend, spend_at};
use crate::support::{Server, batch, wait_for};

#[test]
fn each_threshold_alerts_once_whichever_server_sees_it() {
    let (mut server, hook) = (Server::start(), Hook::start());
    let twin = server.twin();
    budget(&server, "all", json!({ "alert_at": [25, 50, 100, 200], "webhook_url": hook.url }));
    twin.push(&server.admin, &[spend("a", 297)]);
    assert_eq!(hook.data(2, "threshold"), json!([25, 50]));
    server.push(&server.admin, &[spend("b", 3)]);
    assert_eq!(hook.data(3, "spent_usd")[2], "3");

    wait_for("all are recorded as sent", || server.database.sql("select count(*) from deliveries") == "0");
    server.restart();
    twin.push(&server.admin, &[spend("c", 300)]);
    assert_eq!(hook.data(4, "threshold"), json!([25, 50, 100, 200]));
    assert_eq!(server.get("/v1/budgets/1").json()["alerted"], json!([25, 50, 100, 200]));
}

#[test]
fn late_rows_alert_for_their_own_period_but_not_from_before_the_budget() {
    let (server, hook) = (Server::start(), Hook::start());
    for name in ["new", "old"] {
        budget(&server, name, json!({ "period": "1w", "webhook_url": hook.url }));
    }
    server.database.sql("update budgets set watched_since = now() - interval '60 days' where name = 'old'");
    let monday: Timestamp =
        server.get("/v1/budgets/1").json()["starting_at"].as_str().unwrap().parse().unwrap();
    let week = SignedDuration::from_hours(24 * 7);
    let last_moment = monday - SignedDuration::from_micros(1);
    server.push(&server.admin, &[spend_at("a", last_moment, 300), spend_at("b", monday - week * 3, 300)]);

    assert_eq!(hook.data(2, "starting_at"), json!([monday - week * 3, monday - week]));
    server.push(&server.admin, &[spend("c", 300)]);
    assert_eq!(hook.data(4, "name"), json!(["old", "old", "new", "old"]));
}

#[test]
fn a_raised_limit_alerts_again_only_for_thresholds_it_put_out_of_reach() {
    let (server, hook) = (Server::start(), Hook::start());
    budget(&server, "all", json!({ "alert_at": [50, 100], "webhook_url": hook.url }));
    server.push(&server.admin, &[spend("a", 300)]);
    hook.wait_for(2);
    assert_eq!(patch(&server, "/v1/budgets/1", json!({ "limit_usd": "6" }))["alerted"], json!([50]));
    server.push(&server.admin, &[spend("b", 300)]);
    assert_eq!(hook.data(3, "threshold"), json!([50, 100, 100]));
}

#[test]
fn names_stay_text_in_slack() {
    let (server, hook) = (Server::start(), Hook::start());
    let project = "<https://example.com|*click*>";
    budget(&server, "<!channel> R&D", json!({ "project": project, "webhook_url": hook.url }));
    server.push_batch(&server.admin, &batch("ses_1", project, &[spend("a", 300)]));

    let message = hook.wait_for(1)[0].json();
    let text = message["text"].as_str().unwrap();
    assert!(text.contains("&lt;!channel&gt; R&amp;D") && !text.contains(['<', '>']), "{text}");
    assert_eq!(message["mrkdwn"], false);
    let plain = json!({ "type": "plain_text", "text": text, "emoji": false });
    assert_eq!(message["blocks"], json!([{ "type": "section", "text": plain }]));
    assert_eq!(message["data"]["project"], project);
}
