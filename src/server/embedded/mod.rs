//! A private Postgres cluster that the server starts and stops itself, and backups of any database.

#[cfg(unix)]
mod account;
mod backup;
mod binaries;
#[cfg(unix)]
mod cluster;
#[cfg(unix)]
mod download;
#[cfg(unix)]
mod folder;
#[cfg(unix)]
mod postmaster;
#[cfg(not(unix))]
mod unsupported;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

pub use backup::{backup, restore};
#[cfg(unix)]
pub use cluster::Cluster;
#[cfg(not(unix))]
pub use unsupported::Cluster;

/// Where the cluster lives unless the user names a folder.
pub fn default_data_dir() -> Result<PathBuf> {
    // Postgres refuses to run as root, and the account it runs as cannot enter root's home.
    #[cfg(unix)]
    if nix::unistd::geteuid().is_root() {
        return Ok("/var/lib/tollbook".into());
    }
    let folders =
        etcetera::choose_base_strategy().context("cannot find the home folder; set TOLLBOOK_DATA_DIR")?;
    Ok(folders.data_dir().join("tollbook"))
}

/// Runs a program to its end and returns what it printed. A failure carries its own words.
fn run(command: &mut Command) -> Result<String> {
    let program = PathBuf::from(command.get_program());
    let output = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(
        output.status.success(),
        "{} failed ({}): {}",
        program.display(),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
