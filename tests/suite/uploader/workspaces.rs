use serde_json::json;

use super::login::sign_in;
use super::{clone_into, failure, laptop_of, ledger, status, store_of, work_in};
use crate::opencode::database::Database;
use crate::support::{Laptop, Server};

const RULES: &str = ".config/tollbook/workspaces.toml";
const EXCLUDE_PERSONAL: &str = "[[workspace]]\ndirectories = ['~/personal']\nexclude = true\n";

#[test]
fn an_excluded_project_leaves_no_trace_until_the_rule_is_lifted() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    laptop.write(RULES, EXCLUDE_PERSONAL);
    clone_into(&laptop, "personal/blog", "git@example.com:dev/secret-blog.git");
    laptop.write("personal/blog/.opencode/agents/secret-writer.md", "Writes.");
    laptop.write("personal/blog/.git/worktrees/draft/commondir", "../..");
    laptop.write("trees/secret-draft/.git", "gitdir: ../../personal/blog/.git/worktrees/draft");
    std::os::unix::fs::symlink(laptop.home().join("personal/blog"), laptop.home().join("secret-link"))
        .unwrap();
    for folder in ["personal/blog", "trees/secret-draft", "secret-link", "shop"] {
        work_in(&laptop, &mut agent, folder);
    }
    assert!(!laptop.run(&["push", "--dry-run"]).contains("secret-"));
    assert!(laptop.run(&["push"]).contains("Left out 3 sessions"));
    // Nothing says any more whose worktree this was.
    std::fs::remove_dir_all(laptop.home().join("trees")).unwrap();
    laptop.write(RULES, format!("since = 2020-01-01\n{EXCLUDE_PERSONAL}"));
    laptop.run(&["push", "--full"]);
    assert_eq!(server.by("project", "requests"), json!({"shop": 1}));
    assert!(!server.database.dump().contains("secret-"));
    assert!(!String::from_utf8_lossy(&std::fs::read(store_of(&laptop)).unwrap()).contains("secret-"));

    laptop.write(RULES, "");
    laptop.run(&["push"]);
    assert_eq!(server.by("project", "requests"), json!({"shop": 1, "example.com/dev/secret-blog": 2}));
    assert_eq!(server.rows("/v1/components?search=secret-writer").len(), 1);
}

#[test]
fn a_rule_added_while_rows_wait_holds_them_back_without_losing_them() {
    let mut server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    laptop.write("personal/secret-blog/.opencode/agents/secret-writer.md", "Writes.");
    work_in(&laptop, &mut agent, "personal/secret-blog");
    work_in(&laptop, &mut agent, "old");
    agent.now += 10 * 86_400_000;
    let since = jiff::Timestamp::from_millisecond(agent.now).unwrap();
    work_in(&laptop, &mut agent, "shop");
    server.process.kill();
    failure(&mut laptop.command(&["push"]));

    server.restart();
    laptop.write(RULES, format!("since = {since}\n{EXCLUDE_PERSONAL}"));
    laptop.run(&["push"]);
    assert_eq!(server.by("project", "requests"), json!({"shop": 1}));
    assert!(!server.database.dump().contains("secret-"));

    drop(agent);
    std::fs::remove_dir_all(laptop.home().join(".local/share")).unwrap();
    laptop.write(RULES, "");
    laptop.run(&["push"]);
    assert_eq!(server.by("project", "requests"), json!({"shop": 1, "old": 1, "secret-blog": 1}));
}

#[test]
fn each_employer_gets_only_its_own_folders() {
    let (acme, other, laptop) = (Server::start(), Server::start(), Laptop::offline());
    let mut agent = Database::in_home(laptop.home(), 1);
    work_in(&laptop, &mut agent, "acme/shop");
    work_in(&laptop, &mut agent, "site");
    sign_in(&laptop, &other.url, &other.admin);
    assert!(failure(&mut laptop.command(&["login", &acme.url])).contains("would get every project"));

    laptop.write(RULES, format!("[[workspace]]\ndirectories = ['~/acme']\nserver = '{}'", acme.url));
    assert!(laptop.run(&["status"]).contains(&format!("run `tollbook login {}/`", acme.url)));
    sign_in(&laptop, &acme.url, &acme.admin);
    laptop.run(&["push"]);
    assert_eq!(acme.by("project", "requests"), json!({"shop": 1}));
    assert_eq!(other.by("project", "requests"), json!({"site": 1}));
    assert!(failure(&mut laptop.command(&["report"])).contains("--server"));
}

#[test]
fn a_server_that_lists_its_remotes_gets_no_other_project() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    clone_into(&laptop, "shop", "https://example.com/acme/shop");
    clone_into(&laptop, "blog", "https://example.com/dev/blog");
    for folder in ["shop", "blog", "scratch", ""] {
        work_in(&laptop, &mut agent, folder);
    }
    server.database.sql("update organisation set remotes = '{example.com/acme}'");
    laptop.run(&["push"]);
    assert_eq!(server.by("project", "requests"), json!({"example.com/acme/shop": 1}));
    server.database.sql("update organisation set remotes = '{example.com}'");
    laptop.run(&["push"]);
    assert_eq!(
        server.by("project", "requests"),
        json!({"example.com/acme/shop": 1, "example.com/dev/blog": 1})
    );

    // An export names no project, and importing it is the person's own choice.
    let export = "Date,Kind,Model,Input (w/ Cache Write),Input (w/o Cache Write),Cache Read,Output Tokens,\
                  Total Tokens,Cost\n2026-03-09T12:00:00Z,On-Demand,gpt-5,0,100,0,10,110,0.01\n";
    laptop.write("usage.csv", export);
    assert!(laptop.run(&["import", "cursor", "usage.csv"]).contains("1 new"));
    assert_eq!(server.by("harness", "requests"), json!({"opencode": 2, "cursor": 1}));
}

#[test]
fn status_shows_that_an_exclusion_misses_and_the_name_that_it_needs() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    clone_into(&laptop, "blog", "git@ssh-alias:dev/blog.git");
    for folder in ["blog", "shop"] {
        work_in(&laptop, &mut agent, folder);
    }
    let push_excluding = |project: &str| {
        laptop.write(RULES, format!("[[workspace]]\nprojects = ['{project}']\nexclude = true"));
        laptop.run(&["push"]);
        laptop.run(&["status"])
    };
    let missed = push_excluding("example.com/dev/blog");
    assert!(missed.contains("no session so far") && missed.contains("ssh-alias/dev/blog"), "{missed}");

    let matched = push_excluding("ssh-alias/dev/blog");
    assert!(matched.contains("1 session"), "{matched}");
    assert_eq!(status(&laptop)["servers"][0]["projects"], json!(["shop"]));
}

#[test]
fn a_mistyped_rule_stops_everything_from_being_sent() {
    let server = Server::start();
    let (laptop, mut agent) = laptop_of(&server);
    work_in(&laptop, &mut agent, "personal");
    laptop.write(RULES, EXCLUDE_PERSONAL.replace("exclude", "exlude"));
    let error = failure(&mut laptop.command(&["push"]));
    assert!(error.contains("workspaces.toml") && error.contains("exlude"), "{error}");
    assert_eq!(ledger(&server).0, 0);
}
