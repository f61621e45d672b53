//! Runs `tollbook watch` from log-in on, as the person and not as the system.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use service_manager::{
    LaunchdServiceManager, RestartPolicy, ServiceInstallCtx, ServiceLabel, ServiceManager, ServiceStartCtx,
    ServiceStopCtx, ServiceUninstallCtx, SystemdServiceManager,
};

use super::{Uploader, logins};

const NAME: &str = "tollbook";
const RESTART_SECONDS: u32 = 30;
/// A Windows service belongs to no user, so there it is one of the user's start-up programs instead.
const WINDOWS_START_UP: &str = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run";

/// A service does not start from the person's shell, so it is given those of these that are set there.
const CARRIED_VARIABLES: &[&str] = &[
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "OPENCODE_DB",
    "OPENCODE_CONFIG",
    "OPENCODE_CONFIG_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "ALL_PROXY",
    "all_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
];

impl Uploader {
    pub(super) fn install_service(&self) -> anyhow::Result<()> {
        ensure!(
            !logins::saved(&self.folders.logins())?.is_empty(),
            "the service needs a saved login, not TOLLBOOK_TOKEN: run `tollbook login URL` first"
        );
        let program = std::env::current_exe().context("cannot tell where this program is")?;
        if cfg!(windows) {
            let command = format!("conhost.exe --headless \"{}\" watch", program.display());
            edit_windows_start_up("add", &["/d", &command])?;
            println!("`tollbook watch` will run from your next log-in on.");
            return Ok(());
        }
        let variables = self.carried_variables();
        let context = ServiceInstallCtx {
            label: label(),
            args: vec!["watch".into()],
            contents: (!cfg!(target_os = "macos")).then(|| systemd_unit(&program, &variables)),
            program,
            username: None,
            working_directory: None,
            environment: Some(variables),
            autostart: true,
            restart_policy: RestartPolicy::Always { delay_secs: Some(RESTART_SECONDS) },
        };
        let manager = manager()?;
        // An earlier install may be running another program.
        manager.stop(ServiceStopCtx { label: label() }).ok();
        manager.install(context).context("cannot install the service")?;
        manager.start(ServiceStartCtx { label: label() }).context("cannot start the service")?;
        println!("`tollbook watch` is running, and will start at each log-in.");
        Ok(())
    }

    fn carried_variables(&self) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for &name in CARRIED_VARIABLES {
            match self.environment.text(name) {
                // Service files are readable by other users.
                Some(value) if name.to_lowercase().ends_with("_proxy") && value.contains('@') => {
                    eprintln!("warning: {name} holds a password, so give it to the service yourself");
                }
                value => variables.extend(value.map(|value| (name.into(), value))),
            }
        }
        variables
    }
}

pub fn uninstall() -> anyhow::Result<()> {
    if cfg!(windows) {
        edit_windows_start_up("delete", &[])?;
    } else {
        let manager = manager()?;
        // It may not be running.
        manager.stop(ServiceStopCtx { label: label() }).ok();
        let removed = manager.uninstall(ServiceUninstallCtx { label: label() });
        removed.context("cannot remove the service, which may not be installed")?;
    }
    println!("`tollbook watch` no longer starts at log-in.");
    Ok(())
}

fn label() -> ServiceLabel {
    ServiceLabel { qualifier: None, organization: None, application: NAME.into() }
}

fn manager() -> anyhow::Result<Box<dyn ServiceManager>> {
    let manager: Box<dyn ServiceManager> = if cfg!(target_os = "macos") {
        LaunchdServiceManager::user().into()
    } else {
        SystemdServiceManager::user().into()
    };
    ensure!(
        manager.available()?,
        "this system has neither systemd nor launchd: start `tollbook watch` from your own start-up files"
    );
    Ok(manager)
}

/// The library's own unit quotes nothing, so a space or a `%` in a path would break it.
fn systemd_unit(program: &Path, variables: &[(String, String)]) -> String {
    let quoted = |text: &str| {
        let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%");
        format!("\"{escaped}\"")
    };
    let environment: String = variables
        .iter()
        .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
        .collect();
    format!(
        "[Unit]\nDescription=Send coding agents' usage to tollbook\n\n\
         [Service]\nExecStart={} watch\n{environment}Restart=always\nRestartSec={RESTART_SECONDS}\nNice=10\n\n\
         [Install]\nWantedBy=default.target\n",
        quoted(&program.to_string_lossy())
    )
}

fn edit_windows_start_up(action: &str, arguments: &[&str]) -> anyhow::Result<()> {
    let mut command = Command::new("reg.exe");
    let output = command.args([action, WINDOWS_START_UP, "/v", NAME, "/f"]).args(arguments).output();
    let output = output.context("cannot run reg.exe")?;
    ensure!(
        output.status.success(),
        "cannot change {WINDOWS_START_UP}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
