//! The real uploader against the real server, with a relay between them where one must misbehave.

mod bridge;
mod login;
mod network;
mod privacy;
mod push;
mod relay;
mod report;
mod service;
mod watch;
mod workspaces;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::opencode::database::{Database, Totals};
use crate::support::{Laptop, Server};

/// A laptop that pushes as the admin, and its OpenCode database.
fn laptop_of(server: &Server) -> (Laptop, Database) {
    let laptop = Laptop::of(server, &server.admin);
    let agent = Database::in_home(laptop.home(), 1);
    (laptop, agent)
}

/// One session of one request in `folder`, under the home folder.
fn work_in(laptop: &Laptop, agent: &mut Database, folder: &str) {
    agent.directory = laptop.home().join(folder);
    let session = agent.session(None);
    agent.prompt(&session, "PRIVATE-CANARY");
    agent.reply(&session, Totals::one(100, 10));
}

fn clone_into(laptop: &Laptop, folder: &str, remote: &str) {
    laptop.write(format!("{folder}/.git/config"), format!("[remote \"origin\"]\n\turl = {remote}\n"));
}

/// Requests and tokens.
fn spent(agent: &Database) -> (u64, u64) {
    let totals = agent.totals.values();
    (totals.clone().map(|totals| totals.requests).sum(), totals.map(Totals::tokens).sum())
}

/// Requests and tokens.
fn ledger(server: &Server) -> (u64, u64) {
    let totals = server.totals("");
    (totals["requests"].as_u64().unwrap(), totals["total_tokens"].as_u64().unwrap())
}

/// The standard error of a run that must fail.
#[track_caller]
fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(1), "{errors}");
    errors
}

fn preview(laptop: &Laptop) -> Vec<Value> {
    laptop.run(&["push", "--dry-run"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn status(laptop: &Laptop) -> Value {
    serde_json::from_str(&laptop.run(&["status", "--json"])).unwrap()
}

fn store_of(laptop: &Laptop) -> PathBuf {
    status(laptop)["servers"][0]["store"].as_str().unwrap().into()
}

fn set(laptop: &mut Laptop, name: &str, value: &str) {
    laptop.variables.retain(|(other, _)| other != name);
    laptop.variables.push((name.into(), value.into()));
}

fn recording(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/recordings").join(name)
}
