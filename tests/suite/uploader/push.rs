//! Nothing is lost, whatever happens to the server, the store or the agent's files.

use std::sync::Arc;

use serde_json::{Value, json};
use tollbook::uploader::environment::Environment;
use tollbook::uploader::{PushOptions, Uploader};

use super::relay::Relay;
use super::{failure, laptop_of, ledger, preview, set, spent, status, store_of, work_in};
use crate::opencode::database::{Database, Totals};
use crate::support::{Laptop, Server, TestDatabase, UPLOADER, isolated, postgres_program, succeed, wait_for};

const AGENT_DEFINITION: &str = ".config/opencode/agents/scout.md";

fn delete_history(agent: &Database) {
    let tables = "DELETE FROM event; DELETE FROM part; DELETE FROM message; DELETE FROM session";
    agent.connection.execute_batch(tables).unwrap();
}

#[test]
fn a_dry_run_prints_the_batches_that_the_next_push_sends() {
    let server = Server::start();
    let (relay, (mut laptop, mut agent)) = (Relay::to(&server), laptop_of(&server));
    set(&mut laptop, "TOLLBOOK_URL", &relay.url);
    agent.append(20);
    assert_eq!(preview(&laptop)[0]["requests"].as_array().unwrap().len(), 20);
    assert!(!laptop.home().join(".local/state").exists());
    laptop.run(&["push"]);
    relay.batches();

    agent.append(7);
    let previewed = preview(&laptop);
    assert_eq!(preview(&laptop), previewed);
    assert_eq!(laptop.run(&["push"]), "Sent 7 requests: 7 new, 0 corrected, 0 already known.\n");
    assert_eq!(relay.batches(), previewed);
    assert_eq!(ledger(&server), spent(&agent));

    assert_eq!(laptop.run(&["push"]), "Nothing new to send.\n");
    assert_eq!(Vec::from_iter(relay.batches().iter().map(|batch| &batch["requests"])), [&json!([])]);
    assert!(laptop.run(&["push", "--full"]).contains("27 already known"));
}

#[test]
fn what_was_seen_offline_is_sent_after_the_agent_has_deleted_it() {
    let mut server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    agent.append(30);
    server.process.kill();
    let error = failure(&mut laptop.command(&["push"]));
    assert!(error.contains("cannot reach") && error.contains("30 requests kept"), "{error}");
    let offline = status(&laptop);
    assert_eq!(offline["servers"][0]["reachable"], false);
    assert_eq!(offline["servers"][0]["waiting_requests"], 30);
    assert!(laptop.run(&["status"]).contains("run `tollbook push`"));

    delete_history(&agent);
    server.restart();
    laptop.run(&["push"]);
    assert_eq!(ledger(&server), spent(&agent));
    let online = status(&laptop);
    assert_eq!(online["problems"], json!([]));
    assert_eq!(online["servers"][0]["user"], "admin@example.com");
    assert!(
        online["servers"][0]["last_push_at"].is_string()
            && online["servers"][0]["token_expires_at"].is_string()
    );
}

#[test]
fn a_restored_server_is_refilled_though_nothing_is_new() {
    let mut server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    agent.append(10);
    laptop.run(&["push"]);
    let backup = laptop.write("backup.sql", server.database.dump());
    agent.append(5);
    laptop.write(AGENT_DEFINITION, "Looks around.");
    laptop.run(&["push"]);
    delete_history(&agent);

    server.database = Arc::new(TestDatabase::empty());
    succeed(postgres_program("psql").args(["-Xq", &server.database.url, "-f"]).arg(backup));
    server.restart();
    assert_eq!(ledger(&server).0, 10);
    assert!(laptop.run(&["push"]).contains("5 new, 0 corrected, 0 already known. The server had lost"));
    assert_eq!(ledger(&server), spent(&agent));
    assert_eq!(server.rows("/v1/components?search=scout").len(), 1);
}

#[test]
fn uploaders_at_once_send_each_request_once() {
    let server = Server::start();
    let (relay, (mut laptop, mut agent)) = (Relay::to(&server), laptop_of(&server));
    set(&mut laptop, "TOLLBOOK_URL", &relay.url);
    agent.append(300);
    for mut push in [(); 4].map(|()| laptop.spawn(&["push"])) {
        assert!(push.0.wait().unwrap().success());
    }
    assert_eq!(ledger(&server), spent(&agent));
    assert_eq!(
        relay.batches().iter().map(|batch| batch["requests"].as_array().unwrap().len()).sum::<usize>(),
        300
    );
}

#[test]
fn a_damaged_store_is_set_aside_and_rebuilt() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    agent.append(50);
    laptop.run(&["push"]);
    let store = store_of(&laptop);
    let damages: [&dyn Fn(Vec<u8>) -> Vec<u8>; 4] = [
        &|bytes| vec![b'x'; bytes.len()],
        &|bytes| bytes[..bytes.len() / 3].into(),
        &|bytes| [&bytes[..4096], &vec![0xff; bytes.len() - 4096]].concat(),
        &|bytes| bytes.into_iter().map(|byte| if byte == b'{' { b'(' } else { byte }).collect(),
    ];
    for damage in damages {
        std::fs::write(&store, damage(std::fs::read(&store).unwrap())).unwrap();
        agent.append(3);
        assert!(!preview(&laptop).is_empty());
        let output = laptop.command(&["push"]).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && errors.contains("was damaged"), "{errors}");
        assert_eq!(ledger(&server), spent(&agent));
    }
}

#[test]
fn a_copied_store_or_another_user_is_a_new_device_that_sends_everything() {
    let server = Server::start();
    let (relay, (mut laptop, mut agent)) = (Relay::to(&server), laptop_of(&server));
    set(&mut laptop, "TOLLBOOK_URL", &relay.url);
    agent.append(5);
    let push = |laptop: &Laptop| {
        laptop.run(&["push"]);
        let batch = relay.batches().remove(0);
        (batch["device"]["id"].clone(), batch["requests"].as_array().unwrap().len())
    };
    let (device, _) = push(&laptop);
    set(&mut laptop, "TOLLBOOK_TOKEN", &server.token("admin@example.com", "admin"));
    assert_eq!(push(&laptop), (device.clone(), 0));

    let mut copy = Laptop::offline();
    copy.variables = laptop.variables.clone();
    copy.copy_from(laptop.home());
    set(&mut laptop, "TOLLBOOK_TOKEN", &server.token("dev@example.com", "member"));
    for (other_device, requests) in [push(&copy), push(&laptop)] {
        assert_ne!(other_device, device);
        assert_eq!(requests, 5);
    }
    assert_eq!(ledger(&server), spent(&agent));
}

#[test]
fn a_full_disk_fails_the_push_and_loses_nothing() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    agent.append(1500);
    // No file may grow past this many blocks, which stops the store at several points of its life.
    for blocks in ["0", "70", "400"] {
        let mut limited = isolated("sh", laptop.home());
        limited.envs(laptop.variables.clone());
        limited.args(["-c", "trap '' XFSZ; ulimit -f $1; exec \"$0\" push", UPLOADER, blocks]);
        let error = failure(&mut limited);
        assert!(error.contains("free space") && !error.contains("damaged"), "{error}");
    }
    laptop.run(&["push"]);
    assert_eq!(ledger(&server), spent(&agent));
}

#[test]
fn a_source_that_fails_stops_neither_the_others_nor_the_sending() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    agent.append(5);
    laptop.write(
        ".local/share/opencode/opencode-beta.db",
        "not a database, and long enough to be taken for one",
    );
    laptop.write(AGENT_DEFINITION, "Looks around.");
    assert!(failure(&mut laptop.command(&["push"])).contains("opencode-beta.db"));
    assert_eq!(ledger(&server), spent(&agent));
    assert_eq!(server.rows("/v1/components?search=scout").len(), 1);
    assert!(laptop.run(&["status"]).contains("opencode-beta.db"));
}

#[test]
fn a_rejected_row_is_kept_shown_and_sent_again() {
    let server = Server::start();
    let (relay, (mut laptop, mut agent)) = (Relay::to(&server), laptop_of(&server));
    set(&mut laptop, "TOLLBOOK_URL", &relay.url);
    work_in(&laptop, &mut agent, "shop");
    laptop.run(&["push"]);

    // A clock that is two months fast.
    agent.now += 90 * 86_400_000;
    work_in(&laptop, &mut agent, "shop");
    for _ in 0..2 {
        relay.batches();
        assert!(failure(&mut laptop.command(&["push"])).contains("the server rejected"));
        let batches = relay.batches();
        assert_eq!(batches[0]["requests"].as_array().unwrap().len(), 1);
        assert_ne!(batches.last().unwrap()["device"]["rejected_rows"], Value::Null);
    }
    assert_ne!(status(&laptop)["servers"][0]["rejected"], json!([]));

    agent.now -= 90 * 86_400_000;
    work_in(&laptop, &mut agent, "shop");
    failure(&mut laptop.command(&["push"]));
    assert_eq!(ledger(&server).0, 2);
}

#[test]
fn an_inventory_goes_with_the_push_that_found_it_however_long_finding_it_took() {
    let server = Server::start();
    let laptop = Laptop::of(&server, &server.admin);
    for count in [500, 501] {
        for number in 0..count {
            laptop.write(format!(".config/opencode/agents/scout-{number}.md"), "Looks around.");
        }
        laptop.run(&["push"]);
        assert_eq!(server.get("/v1/components").json()["totals"]["components"], count);
    }
}

#[test]
fn names_are_cut_to_what_the_server_takes() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    agent.model = ("gate\0way".into(), "é".repeat(500));
    let session = agent.session(None);
    agent.reply(&session, Totals::one(1, 1));
    laptop.run(&["push"]);
    assert_eq!(server.by("provider", "requests"), json!({"gateway": 1}));
}

#[test]
fn a_local_uploader_says_where_it_looked_and_keeps_its_state_apart() {
    let (server, laptop) = (Server::start(), Laptop::offline());
    let (environment, state) = (Environment::at(laptop.home()), laptop.home().join("local"));
    let uploader = Uploader::local(environment, server.url.parse().unwrap(), server.admin.clone(), state);
    let summary = uploader.push(&PushOptions::default()).unwrap();
    assert!(summary.found_nothing && summary.to_string().contains(".local/share/opencode"), "{summary}");

    let mut agent = Database::in_home(laptop.home(), 1);
    agent.append(3);
    assert_eq!(uploader.push(&PushOptions::default()).unwrap().accepted, 3);
    assert!(!laptop.home().join(".local/state").exists());

    let watcher = uploader.watcher().unwrap();
    let (stopper, watching) = (watcher.stopper(), std::thread::spawn(|| watcher.run()));
    agent.append(2);
    wait_for("the watcher pushes", || ledger(&server) == spent(&agent));
    stopper.stop();
    watching.join().unwrap();
}
