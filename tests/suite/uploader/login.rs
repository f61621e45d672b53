use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{failure, ledger, work_in};
use crate::opencode::database::Database;
use crate::support::{Laptop, Running, Server, UPLOADER, isolated, succeed, wait_for};

const LOGINS: &str = ".config/tollbook/logins.json";

fn with_token(laptop: &Laptop, url: &str, token: &str) -> std::process::Command {
    let input = std::fs::File::open(laptop.write("token", format!("\u{feff}{token}\r\n"))).unwrap();
    let mut command = laptop.command(&["login", url, "--with-token"]);
    command.stdin(input);
    command
}

pub fn sign_in(laptop: &Laptop, url: &str, token: &str) {
    succeed(&mut with_token(laptop, url, token));
}

fn laptop_with(projects: &[&str]) -> Laptop {
    let laptop = Laptop::offline();
    let mut agent = Database::in_home(laptop.home(), 1);
    projects.iter().for_each(|folder| work_in(&laptop, &mut agent, folder));
    laptop
}

#[test]
fn a_token_from_standard_input_is_kept_private_until_logout() {
    let (server, laptop) = (Server::start(), laptop_with(&["", "work", "work/shop"]));
    assert!(failure(&mut laptop.command(&["push"])).contains("tollbook login"));
    assert!(failure(&mut with_token(&laptop, &server.url, "nonsense")).contains("401"));
    assert!(
        failure(with_token(&laptop, &server.url, &server.admin).args(["--exclude", "wrok"])).contains("wrok")
    );
    assert!(!laptop.home().join(LOGINS).exists());

    // Neither may take the project beneath it along.
    succeed(with_token(&laptop, &server.url, &server.admin).args([
        "--exclude",
        "work",
        "--exclude",
        "(none)",
    ]));
    assert_eq!(laptop.home().join(LOGINS).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(ledger(&server).0, 0);
    laptop.run(&["push"]);
    assert_eq!(server.by("project", "requests"), json!({"shop": 1}));
    assert!(!laptop.run(&["status", "--json"]).contains(&server.admin));

    laptop.run(&["logout"]);
    assert!(!std::fs::read_to_string(laptop.home().join(LOGINS)).unwrap().contains(&server.admin));
    assert!(failure(&mut laptop.command(&["push"])).contains("not signed in"));
    assert_eq!(server.get("/v1/me").status, 200);
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_a_project_can_be_unticked() {
    let (server, laptop) = (Server::start(), laptop_with(&["blog", "shop"]));
    laptop.write("token", &server.admin);
    laptop.write(".config/tollbook/workspaces.toml", "# Mine.");
    let mut terminal = isolated("script", laptop.home());
    terminal.env("TERM", "xterm").stdin(Stdio::piped()).stdout(Stdio::piped());
    let login = format!("'{UPLOADER}' login {} --with-token < token", server.url);
    let mut terminal = Running(terminal.args(["-qec", &login, "/dev/null"]).spawn().unwrap());
    let (mut screen, output) = (Vec::new(), terminal.0.stdout.as_mut().unwrap());
    while !String::from_utf8_lossy(&screen).contains("shop (1 request)") {
        let mut byte = [0];
        output.read_exact(&mut byte).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&screen)));
        screen.extend(byte);
    }
    let mut keys = terminal.0.stdin.take().unwrap();
    keys.write_all(b" \r").unwrap();
    assert!(terminal.0.wait().unwrap().success());

    laptop.run(&["push"]);
    assert_eq!(server.by("project", "requests"), json!({"shop": 1}));
    let rules = std::fs::read_to_string(laptop.home().join(".config/tollbook/workspaces.toml")).unwrap();
    assert!(rules.starts_with("# Mine.\n"), "{rules}");
}

/// Starts `login`, and reads the code that it shows.
fn start_sign_in(laptop: &Laptop, server: &Server) -> (Running, String) {
    let errors = laptop.write("errors", "");
    let mut command = laptop.command(&["login", &server.url]);
    command.stdout(Stdio::null()).stderr(std::fs::File::create(&errors).unwrap());
    let login = Running(command.spawn().unwrap());
    let shown = || std::fs::read_to_string(&errors).unwrap();
    wait_for("the code is shown", || shown().contains("Waiting"));
    assert!(shown().contains(&format!("Open {}/", server.url)));
    (login, shown().split("the code ").nth(1).unwrap().split('.').next().unwrap().into())
}

#[test]
fn an_approved_sign_in_is_renewed_when_due_and_revoked_at_logout() {
    let (server, laptop) = (Server::start(), laptop_with(&["shop"]));
    let person = server.token("dev@example.com", "member");
    for (verdict, succeeds) in [("deny", false), ("approve", true)] {
        let (mut login, code) = start_sign_in(&laptop, &server);
        server.call(&person, "POST", &format!("/v1/logins/{code}/{verdict}"), None).json();
        assert_eq!(login.0.wait().unwrap().success(), succeeds);
        assert_eq!(laptop.home().join(LOGINS).exists(), succeeds);
    }
    let token = || {
        let logins: Value =
            serde_json::from_slice(&std::fs::read(laptop.home().join(LOGINS)).unwrap()).unwrap();
        logins[0]["token"].as_str().unwrap().to_owned()
    };
    let first = token();
    laptop.run(&["push"]);
    assert_eq!((token(), server.by("user", "requests")), (first.clone(), json!({"dev@example.com": 1})));

    // Signed again within the same second, a token comes out the same.
    let second = jiff::Timestamp::now().as_second();
    crate::support::wait_for("the next second", || jiff::Timestamp::now().as_second() > second);
    server.database.sql("update tokens set expires_at = now() + interval '10 days' where kind = 'device'");
    assert_eq!(laptop.run(&["push"]), "Nothing new to send.\n");
    let renewed = token();
    assert_ne!(renewed, first);
    assert_eq!(server.get_as(&renewed, "/v1/me").status, 200);
    laptop.run(&["logout"]);
    assert_eq!(server.get_as(&renewed, "/v1/me").status, 401);
}
