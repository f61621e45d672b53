//! The README's main job.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::opencode::database::Database;
use crate::support::{Laptop, Running, SERVER, isolated, succeed, wait_for};

/// The running server, and what it printed before it settled down to serve.
fn serve(laptop: &Laptop, mode: &str) -> (Running, String) {
    // As root, Postgres runs as another user, who must be able to reach its folder.
    std::fs::set_permissions(laptop.home(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = isolated(SERVER, laptop.home());
    command
        .args(["serve", mode, "--listen", "127.0.0.1:0"])
        .env("TOLLBOOK_DATA_DIR", laptop.home().join("data"));
    let mut server = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let printed = Vec::from_iter(lines.take_while(|line| !line.starts_with("Serving at"))).join("\n");
    (server, printed)
}

fn run_curl_line(laptop: &Laptop, printed: &str) -> Value {
    let line = printed.lines().find(|line| line.trim_start().starts_with("curl ")).expect(printed);
    serde_json::from_str(&succeed(isolated("sh", laptop.home()).args(["-c", line]))).unwrap()
}

#[test]
fn serve_local_shows_this_users_usage_keeps_up_and_remembers_it() {
    let laptop = Laptop::offline();
    let (mut server, printed) = serve(&laptop, "--local");
    assert!(printed.contains(".local/share/opencode"), "it does not say where it looked: {printed}");
    let mut agent = Database::in_home(laptop.home(), 1);
    let models = agent.append(40).clone();
    wait_for("the new usage is served", || run_curl_line(&laptop, &printed)["totals"]["requests"] == 40);
    assert!(server.terminate());

    let (mut server, printed) = serve(&laptop, "--local");
    assert!(models.keys().all(|model| printed.contains(model.as_str())), "{printed}");
    let output: u64 = models.values().map(|totals| totals.output).sum();
    assert_eq!(run_curl_line(&laptop, &printed)["totals"]["output_tokens"], output);
    assert!(server.terminate());
}

#[test]
fn the_tokens_of_earlier_starts_do_not_pile_up() {
    let laptop = Laptop::offline();
    let tokens = |printed: &str, options: &str| {
        run_curl_line(&laptop, &printed.replace("usage?group_by=model'", &format!("tokens' {options}")))
    };
    let (mut server, printed) = serve(&laptop, "--local");
    for name in ["serve --local"; 25].into_iter().chain(["mine"]) {
        tokens(&printed, &format!(r#"-H 'content-type: application/json' -d '{{"name": "{name}"}}'"#));
    }
    assert!(server.terminate());
    let (mut server, printed) = serve(&laptop, "--local");
    assert_eq!(tokens(&printed, "")["totals"]["count"], 22);
    assert!(server.terminate());
}

#[test]
fn serve_demo_holds_an_organisation_and_keeps_nothing() {
    let laptop = Laptop::offline();
    let (mut server, printed) = serve(&laptop, "--demo");
    assert!(run_curl_line(&laptop, &printed)["totals"]["requests"].as_u64().unwrap() > 10_000);
    assert!(server.terminate());
    assert!(!laptop.home().join("data").exists());
}
