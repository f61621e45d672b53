//! Contract prices, seats, closed months and the reports on them.

mod catalogue;
mod months;
mod seats;
mod terms;
mod what_if;

use serde_json::{Value, json};
use tollbook::protocol::Money;

use crate::support::{Server, request, wait_for};

/// $15 at list price.
fn sonnet(id: &str, day: &str) -> Value {
    request(id, &format!("{day}T12:00:00Z"), 1_000_000)
}

fn on(provider: &str, model: &str, mut request: Value) -> Value {
    (request["provider"], request["model"]) = (provider.into(), model.into());
    request
}

fn flat_rates(rate: &str) -> Value {
    json!({ "uncached_input": rate, "cache_read": rate, "cache_write_5m": rate, "cache_write_1h": rate, "output": rate })
}

fn usd(amount: &Value) -> Money {
    amount.as_str().unwrap().parse().unwrap()
}

/// Some fields of each row, with spaces between them and `-` for null.
#[track_caller]
fn table(server: &Server, path: &str, fields: &str) -> Vec<String> {
    let cell = |value: &Value| match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let line = |row: &Value| {
        let cells = fields.split(' ').map(|field| cell(row.pointer(&format!("/{field}")).expect(field)));
        Vec::from_iter(cells).join(" ")
    };
    server.rows(path).iter().map(line).collect()
}

#[track_caller]
fn restated(server: &Server) {
    wait_for("restating has finished", || {
        server.rows("/v1/restatements").iter().all(|restatement| !restatement["finished_at"].is_null())
    });
}

/// Makes a change as the admin and waits until it has reached the ledger.
#[track_caller]
fn change(server: &Server, method: &str, path: &str, body: Value) -> Value {
    let answer = server.call(&server.admin, method, path, Some(&body)).json();
    restated(server);
    answer
}

#[track_caller]
fn refusal(server: &Server, method: &str, path: &str, body: Value, status: u16) -> String {
    server.call(&server.admin, method, path, Some(&body)).problem(status)
}

fn audited(server: &Server) -> String {
    server
        .database
        .sql("select string_agg(action, ' ' order by id) from audit_log where actor_id is not null")
}
