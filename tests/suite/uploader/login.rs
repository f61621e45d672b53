use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};

use super::relay::{Relay, Reply};
use super::{failure, ledger, work_in};
use crate::opencode::database::Database;
use crate::support::{Laptop, Running, Server, UPLOADER, isolated, succeed};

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
    assert!(failure(with_token(&laptop, &server.url, &server.admin).args(["--exclude", "wrok"])).contains("wrok"));
    assert!(!laptop.home().join(LOGINS).exists());

    // Neither may take the project beneath it along.
    succeed(with_token(&laptop, &server.url, &server.admin).args(["--exclude", "work", "--exclude", "(none)"]));
    assert_eq!(laptop.home().join(LOGINS).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(ledger(&server).0, 0);
    laptop.run(&["push"]);
    assert_eq!(server.by("project", "requests"), json!({"shop": 1}));
    assert!(!laptop.run(&["status", "--json"]).contains(&server.admin));

    laptop.run(&["logout"]);
    assert!(!std::fs::read_to_string(laptop.home().join(LOGINS)).unwrap().contains(&server.admin));
    assert!(failure(&mut laptop.command(&["push"])).contains("not signed in"));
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

#[test]
fn a_sign_in_waits_for_approval_and_its_token_is_renewed_when_due() {
    let (server, laptop) = (Server::start(), laptop_with(&["shop"]));
    let [first, second] = [(); 2].map(|()| server.token("dev@example.com", "member"));
    let (renewed, mut polls) = (second.clone(), 0);
    let issued = |token: &str| Reply::json(json!({"token": token, "expires_at": "2099-01-01T00:00:00Z"}));
    let relay = Relay::with(&server, move |call, forward| match &*call.path {
        "/v1/logins" => Reply::json(json!({
            "device_code": "secret", "user_code": "BCDF-GHJK", "approval_path": "/approve/BCDF-GHJK",
            "expires_at": "2099-01-01T00:00:00Z", "poll_seconds": 1,
        })),
        "/v1/logins/token" if call.body["device_code"] == "secret" => {
            polls += 1;
            if polls == 1 { Reply::status(202) } else { issued(&first) }
        }
        "/v1/tokens/renew" => issued(&second),
        "/v1/me" => {
            let mut identity: Value = serde_json::from_str(&forward().body).unwrap();
            identity["renew_token"] = call.authorization.ends_with(&first).into();
            Reply::json(identity)
        }
        _ if call.authorization.ends_with(&second) => forward(),
        _ => Reply::status(401),
    });
    let login = laptop.command(&["login", &relay.url]).output().unwrap();
    let shown = String::from_utf8_lossy(&login.stderr);
    assert!(login.status.success() && shown.contains(&format!("{}/approve/BCDF-GHJK", relay.url)), "{shown}");
    assert!(shown.contains("shop (1 request)"), "{shown}");

    laptop.run(&["push"]);
    assert!(std::fs::read_to_string(laptop.home().join(LOGINS)).unwrap().contains(&renewed));
    assert_eq!(server.by("user", "requests"), json!({"dev@example.com": 1}));
}
