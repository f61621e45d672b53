use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::relay::{Relay, Reply};
use super::{laptop_of, ledger, set, spent, status, work_in};
use crate::opencode::database::Database;
use crate::support::{Laptop, Running, Server, wait_for};

/// Only events can start a push, once the first is over.
fn watch_events(laptop: &Laptop) -> Running {
    let watcher = laptop.spawn(&["watch", "--interval", "86400"]);
    wait_for("the first push", || status(laptop)["servers"][0]["last_push_at"].is_string());
    watcher
}

#[test]
fn folders_that_appear_later_or_are_replaced_are_followed() {
    let server = Server::start();
    let laptop = Laptop::of(&server, &server.admin);
    let _watcher = watch_events(&laptop);
    let mut requests = 0;
    for seed in 0..2 {
        let mut agent = Database::in_home(laptop.home(), seed);
        agent.now += seed as i64 * 86_400_000;
        for _ in 0..2 {
            agent.append(4);
            requests += 4;
            wait_for("the new requests arrive", || ledger(&server).0 == requests);
        }
        // A reader that stayed in a transaction would hold this up.
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        wait_for("a checkpoint", || agent.connection.query_row(checkpoint, [], |row| row.get(0)) == Ok(0));
        drop(agent);
        wait_for("the folder is deleted", || {
            std::fs::remove_dir_all(laptop.home().join(".local/share")).is_ok()
        });
    }
    laptop.write(".claude/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\n");
    wait_for("the new skill arrives", || !server.rows("/v1/components?search=tidy").is_empty());
}

#[test]
fn usage_is_stored_while_the_server_is_away_and_sent_when_it_is_back() {
    let mut server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    let _watcher = watch_events(&laptop);
    server.process.kill();
    for waiting in 1..=2 {
        work_in(&laptop, &mut agent, "shop");
        wait_for("it is stored", || status(&laptop)["servers"][0]["waiting_requests"] == waiting);
    }
    server.restart();
    wait_for("it is sent", || ledger(&server) == spent(&agent));
}

#[test]
fn a_server_that_asks_for_time_is_left_alone_while_reading_goes_on() {
    let (server, batches) = (Server::start(), Arc::new(AtomicUsize::new(0)));
    let counted = batches.clone();
    let relay = Relay::with(&server, move |call, forward| {
        if call.path != "/v1/batches" {
            return forward();
        }
        counted.fetch_add(1, Ordering::SeqCst);
        Reply { header: Some("retry-after: 3000"), ..Reply::status(429) }
    });
    let (mut laptop, mut agent) = laptop_of(&server);
    set(&mut laptop, "TOLLBOOK_URL", &relay.url);
    let _watcher = laptop.spawn(&["watch", "--interval", "1"]);
    wait_for("the first call", || batches.load(Ordering::SeqCst) > 0);
    for waiting in 1..=3 {
        work_in(&laptop, &mut agent, "shop");
        wait_for("it is stored", || status(&laptop)["servers"][0]["waiting_requests"] == waiting);
    }
    assert_eq!(batches.load(Ordering::SeqCst), 1);
}

#[test]
fn a_change_that_raised_no_event_is_found_by_the_periodic_look() {
    let server = Server::start();
    let laptop = Laptop::of(&server, &server.admin);
    let mut agent = Database::at(laptop.home(), &laptop.home().join("disk/far/away.db"), 1);
    agent.append(1);
    let folder = laptop.write(".local/share/opencode/log", "").with_file_name("opencode.db");
    std::os::unix::fs::symlink(&agent.path, folder).unwrap();
    let _watcher = laptop.spawn(&["watch", "--interval", "1"]);
    wait_for("the first push", || ledger(&server) == spent(&agent));
    agent.append(2);
    wait_for("the periodic look", || ledger(&server) == spent(&agent));
}

#[test]
fn a_changed_workspace_file_takes_effect_without_a_restart() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    let rule = |folder| format!("[[workspace]]\ndirectories = ['~/{folder}']\nexclude = true");
    let rules = laptop.write(".config/tollbook/workspaces.toml", rule("blog"));
    work_in(&laptop, &mut agent, "blog");
    let _watcher = watch_events(&laptop);
    assert_eq!(ledger(&server).0, 0);
    std::fs::write(rules, rule("diary")).unwrap();
    wait_for("the project arrives", || server.by("project", "requests") == json!({"blog": 1}));
}
