use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{budget, csv_rows, patch, spend, spend_at};
use crate::support::{Server, batch};

fn spent(server: &Server, token: &str) -> Value {
    let budgets = server.get_as(token, "/v1/budgets").json();
    let pair = |budget: &Value| (budget["name"].as_str().unwrap().to_owned(), budget["spent_usd"].clone());
    budgets["data"].as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn each_budget_counts_its_own_subject_and_is_seen_by_those_who_may_see_that() {
    let server = Server::start();
    let [dev, other] = ["dev@example.com", "other@example.com"].map(|user| server.token(user, "member"));
    let (lead, viewer) =
        (server.token("lead@example.com", "lead"), server.token("viewer@example.com", "viewer"));
    for (user, team) in [("dev", "web"), ("lead", "web"), ("other", "data")] {
        server.join(&format!("{user}@example.com"), team, "2020-01-01");
    }
    let long_ago = Timestamp::now() - SignedDuration::from_hours(24 * 40);
    server.push(&dev, &[spend("a", 300), spend_at("old", long_ago, 9_000)]);
    server.push(&lead, &[spend("b", 30)]);
    server.push_batch(&other, &batch("ses_2", "tools", &[spend("c", 3)]));
    for (name, subject) in [
        ("all", json!({ "period": "1w" })),
        ("web", json!({ "team": " Web" })),
        ("data", json!({ "team": "data" })),
        ("dev", json!({ "user": "Dev@Example.com" })),
        ("other", json!({ "user": "other@example.com" })),
        ("shop", json!({ "project": "example.com/acme/shop" })),
        ("unstarted", json!({ "project": "unstarted" })),
    ] {
        budget(&server, name, subject);
    }

    let everything = json!({
        "all": "3.33", "web": "3.3", "data": "0.03", "dev": "3", "other": "0.03", "shop": "3.3", "unstarted": "0"
    });
    assert_eq!(spent(&server, &viewer), everything);
    assert_eq!(spent(&server, &lead), json!({ "web": "3.3", "dev": "3" }));
    assert_eq!(spent(&server, &dev), json!({ "dev": "3" }));
    server.get_as(&dev, "/v1/budgets/1").problem(404);
    assert_eq!(csv_rows(&server.get("/v1/budgets?format=csv").text)[0]["spent_usd"], "3.33");

    patch(&server, "/v1/teams/web", json!({ "name": "storefront" }));
    assert_eq!(spent(&server, &viewer), everything);
}

#[test]
fn a_lead_who_joined_within_the_period_sees_only_the_spend_since_and_is_told_so() {
    let server = Server::start();
    let (dev, lead) = (server.token("dev@example.com", "member"), server.token("lead@example.com", "lead"));
    server.join("dev@example.com", "web", "2020-01-01");
    // These two zones never share a date, so in one of them the week began before today.
    let zones = ["Pacific/Kiritimati", "Etc/GMT+12"].map(|zone| Timestamp::now().in_tz(zone).unwrap());
    let now = zones.iter().find(|now| now.weekday() != jiff::civil::Weekday::Monday).unwrap();
    patch(&server, "/v1/organisation", json!({ "timezone": now.time_zone().iana_name() }));
    server.join("lead@example.com", "web", &now.date().to_string());
    budget(&server, "web", json!({ "team": "web", "period": "1w" }));
    server.push(&dev, &[spend_at("before", now.yesterday().unwrap().timestamp(), 300)]);
    server.push(&dev, &[spend("after", 30)]);

    let (theirs, whole) = (server.get_as(&lead, "/v1/budgets/1").json(), server.get("/v1/budgets/1").json());
    assert_eq!((&theirs["spent_usd"], &whole["spent_usd"]), (&json!("0.3"), &json!("3.3")));
    assert!(theirs["counted_from"].is_string() && whole["counted_from"].is_null());
}

#[test]
fn a_steady_spend_is_forecast_to_go_on() {
    let server = Server::start();
    let days = (1..=30)
        .map(|day| spend_at(&day.to_string(), Timestamp::now() - SignedDuration::from_hours(24 * day), 300));
    server.push(&server.admin, &Vec::from_iter(days));

    let week = budget(&server, "all", json!({ "period": "1w" }));
    let forecast: f64 = week["forecast_usd"].as_str().unwrap().parse().unwrap();
    assert!((18.0..=21.0).contains(&forecast), "six days and what is left of today, not {forecast}");
}

#[test]
fn budgets_are_changed_and_deleted_and_each_step_is_audited() {
    let server = Server::start();
    budget(&server, "all", json!({ "alert_at": [100, 50, 50] }));
    let changed = patch(&server, "/v1/budgets/1", json!({ "limit_usd": "12.50", "name": "agents" }));
    let fields = ["name", "limit_usd", "period", "alert_at"].map(|field| changed[field].clone());
    assert_eq!(json!(fields), json!(["agents", "12.5", "1mo", [50, 100]]));

    server.call(&server.admin, "DELETE", "/v1/budgets/1", None).json();
    server.call(&server.admin, "DELETE", "/v1/budgets/1", None).problem(404);
    let actions =
        server.database.sql("select action from audit_log where action like 'budget.%' order by id");
    assert_eq!(actions, "budget.create\nbudget.change\nbudget.delete");
}

#[test]
fn a_wrong_budget_is_refused_with_its_cause_and_leaves_nothing() {
    let server = Server::start();
    for (field, value, status, cause) in [
        ("name", json!(" "), 400, "`name`"),
        ("period", json!("1d"), 400, "period"),
        ("limit_usd", json!("0"), 400, "`limit_usd`"),
        ("alert_at", json!([0]), 400, "`alert_at`"),
        ("teem", json!("web"), 400, "teem"),
        ("team", json!("web"), 404, "no team `web`"),
        ("user", json!("nobody@example.com"), 404, "nobody@example.com"),
        ("webhook_url", json!("hooks.example.com/no-scheme"), 400, "`webhook_url`"),
        ("signing_secret", json!("whsec_c2hvcnQ="), 400, "`signing_secret`"),
    ] {
        let mut body = json!({ "name": "all", "period": "1mo", "limit_usd": "1" });
        body[field] = value;
        let detail = server.call(&server.admin, "POST", "/v1/budgets", Some(&body)).problem(status);
        assert!(detail.contains(cause), "{detail}");
    }
    assert_eq!(spent(&server, &server.admin), json!({}));
}
