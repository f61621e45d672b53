//! People, teams, tokens and sign-in.

mod coverage;
mod logins;
mod oidc;
mod people;
mod repairs;
mod roles;
mod roster;
mod teams;
mod tokens;

use serde_json::{Value, json};

use crate::support::{Answer, Server};

const DEV: &str = "dev@example.com";
const LEAD: &str = "lead@example.com";

fn as_admin(server: &Server, method: &str, path: &str, body: Value) -> Answer {
    server.call(&server.admin, method, path, Some(&body))
}

/// Some fields of each row of a list, as one line of words with `-` for null.
#[track_caller]
fn table(server: &Server, token: &str, path: &str, fields: &[&str]) -> Vec<String> {
    let word = |value: &Value| match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let line = |row: &Value| Vec::from_iter(fields.iter().map(|field| word(&row[field]))).join(" ");
    server.get_as(token, path).json()["data"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
fn memberships(server: &Server) -> Vec<String> {
    table(server, &server.admin, "/v1/memberships", &["user", "team", "since", "until"])
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

fn status_of(server: &Server, token: &str) -> u16 {
    server.get_as(token, "/v1/me").status
}

fn start_login(server: &Server) -> Answer {
    server.send("POST", "/v1/logins", &[], b"")
}

fn decide(server: &Server, token: &str, login: &Value, decision: &str) -> Answer {
    server.call(token, "POST", &format!("/v1/logins/{}/{decision}", text(&login["user_code"])), None)
}

fn claim(server: &Server, login: &Value) -> Answer {
    let body = json!({ "device_code": login["device_code"] }).to_string();
    server.send("POST", "/v1/logins/token", &[], body.as_bytes())
}

/// The token that `tollbook login` gets when `approver` approves it.
#[track_caller]
fn device_token(server: &Server, approver: &str) -> String {
    let login = start_login(server).json();
    decide(server, approver, &login, "approve").json();
    text(&claim(server, &login).json()["token"])
}

/// The whole `Set-Cookie` header of a session that this answer starts.
fn session_cookie(answer: &Answer) -> Option<&str> {
    let mut cookies = answer.headers.get_all("set-cookie").iter().map(|cookie| cookie.to_str().unwrap());
    cookies.find(|cookie| cookie.starts_with("tollbook_session=ey"))
}

fn session_token(answer: &Answer) -> Option<String> {
    session_cookie(answer)?.split(['=', ';']).nth(1).map(str::to_owned)
}
