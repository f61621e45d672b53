use jiff::{SignedDuration, Timestamp};
use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::{csv_rows, patch};
use crate::support::{Server, batch, request};

fn lines(server: &Server, token: &str, query: &str) -> Vec<Value> {
    let text = server.get_as(token, &format!("/v1/exports/ledger?format=jsonl&{query}")).text;
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn both_formats_hold_every_request_in_order_and_add_up_to_the_totals() {
    let server = Server::start();
    let start: Timestamp = "2026-03-01T00:00:00Z".parse().unwrap();
    let at = |minute: u64| (start + SignedDuration::from_mins(minute as i64)).to_string();
    let requests =
        Vec::from_iter((1..=4_100).rev().map(|minute| request(&minute.to_string(), &at(minute), minute)));
    server.push(&server.admin, &requests);
    server.join("admin@example.com", "web", "2026-03-02");
    patch(&server, "/v1/teams/web", json!({ "cost_centre": "CC-1" }));

    let (records, rows) =
        (lines(&server, &server.admin, ""), csv_rows(&server.get("/v1/exports/ledger").text));
    assert!(records.iter().map(|record| record["output_tokens"].as_u64().unwrap()).eq(1..=4_100));
    assert_eq!(rows.len(), records.len());
    for (record, row) in records.iter().zip(&rows) {
        let spelt = record.as_object().unwrap().iter().map(|(name, value)| match value {
            Value::String(text) => (name.clone(), text.clone()),
            Value::Null | Value::Array(_) => (name.clone(), String::new()),
            other => (name.clone(), other.to_string()),
        });
        assert_eq!(row, &spelt.collect());
    }
    let in_team = rows.iter().filter(|row| row["team"] == "web" && row["cost_centre"] == "CC-1");
    let cost: Decimal = in_team.map(|row| row["cost_usd"].parse::<Decimal>().unwrap()).sum();
    assert_eq!(server.totals("team=web")["cost_usd"], cost.normalize().to_string());
}

#[test]
fn the_export_is_narrowed_to_its_caller_keeps_names_as_text_and_gives_no_false_zero() {
    let server = Server::start();
    let dev = server.token("dev@example.com", "member");
    let mut odd = request("odd", "2026-03-01T10:00:00Z", 5);
    odd["model"] = "home-grown".into();
    odd["calls"] = json!([{ "kind": "tool", "name": "a, \"b\"", "count": 2, "failures": 1 }]);
    server.push_batch(&dev, &batch("ses_1", "=1+1", &[odd.clone()]));
    server.push(&server.admin, &[request("theirs", "2026-03-01T11:00:00Z", 5)]);

    let records = lines(&server, &dev, "");
    assert_eq!(records.len(), 1);
    assert_eq!(json!([records[0]["project"], records[0]["cost_usd"]]), json!(["=1+1", null]));
    let row = &csv_rows(&server.get_as(&dev, "/v1/exports/ledger").text)[0];
    assert_eq!([&row["project"], &row["cost_usd"], &row["price_source"]], ["'=1+1", "", "unpriced"]);
    assert_eq!(serde_json::from_str::<Value>(&row["calls"]).unwrap(), odd["calls"]);
    assert!(lines(&server, &dev, "user=admin@example.com").is_empty());
    assert!(server.get("/v1/exports/ledger?format=xml").problem(400).contains("xml"));
}
