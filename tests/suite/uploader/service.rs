use std::os::unix::fs::PermissionsExt;

use super::failure;
use crate::support::{Laptop, succeed};

#[cfg(target_os = "linux")]
#[test]
fn the_user_unit_runs_watch_with_the_shells_folders_and_no_secret() {
    let laptop = Laptop::offline();
    // Stands in for systemd, and notes what it is asked.
    let systemctl = laptop.write("bin/systemctl", "#!/bin/sh\necho \"$1 $2\" >> \"$HOME/asked\"\n");
    std::fs::set_permissions(&systemctl, std::fs::Permissions::from_mode(0o755)).unwrap();
    let service = |action| {
        let mut command = laptop.command(&["service", action]);
        command.env("PATH", laptop.home().join("bin")).env("CODEX_HOME", "/data/100% \"mine\"");
        command.env("HTTPS_PROXY", "http://dev:hunter2@proxy.test");
        command
    };
    assert!(failure(&mut service("install")).contains("tollbook login"));

    laptop.write(".config/tollbook/logins.json", r#"[{"server": "https://tollbook.test/", "token": "hunter2", "allow_http": false, "origin": "pasted"}]"#);
    succeed(&mut service("install"));
    let path = laptop.home().join(".config/systemd/user/tollbook.service");
    let unit = std::fs::read_to_string(&path).unwrap();
    assert!(unit.contains("tollbook\" watch\n") && !unit.contains("hunter2"), "{unit}");
    assert!(unit.contains(r#"Environment="CODEX_HOME=/data/100%% \"mine\"""#), "{unit}");

    succeed(&mut service("uninstall"));
    assert!(!path.exists());
    let asked = std::fs::read_to_string(laptop.home().join("asked")).unwrap();
    assert_eq!(asked.replace("--user ", ""), "stop\nenable\nstart\nstop\ndisable\n");
    assert_eq!(asked.matches("--user ").count(), 5);
}

#[test]
fn completions_know_the_commands() {
    assert!(Laptop::offline().run(&["completions", "bash"]).contains("--dry-run"));
}
