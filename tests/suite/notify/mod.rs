//! Budgets, digests, their webhooks, the exports and the generated client.

mod alerts;
mod budgets;
mod client;
mod deliveries;
mod digests;
mod focus;
mod hook;
mod ledger_export;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Server, request};

/// A request made now that costs this many cents, a multiple of three.
fn spend(id: &str, cents: u64) -> Value {
    spend_at(id, Timestamp::now(), cents)
}

fn spend_at(id: &str, at: Timestamp, cents: u64) -> Value {
    request(id, &at.to_string(), cents / 3 * 2_000)
}

/// A monthly budget of $3 that alerts at 100%, unless `fields` say otherwise.
fn budget(server: &Server, name: &str, fields: Value) -> Value {
    let mut body = json!({ "name": name, "period": "1mo", "limit_usd": "3", "alert_at": [100] });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    server.post("/v1/budgets", body)
}

fn patch(server: &Server, path: &str, body: Value) -> Value {
    server.call(&server.admin, "PATCH", path, Some(&body)).json()
}

fn csv_rows(text: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}
