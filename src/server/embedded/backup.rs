//! Backup and restore through `pg_dump` and `pg_restore`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{binaries, run};

/// Writes a consistent copy of the database at `url` to `file`, readable by its owner alone.
pub fn backup(url: &str, file: &Path) -> Result<()> {
    let folder = std::path::absolute(file)?.with_file_name("");
    let partial = tempfile::NamedTempFile::new_in(folder)?;
    run(client("pg_dump", url)?.args(["--format=custom", "--file"]).arg(partial.path()))?;
    partial.persist(file)?;
    Ok(())
}

/// Loads a backup into the database at `url`, which must be empty.
pub fn restore(url: &str, file: &Path) -> Result<()> {
    let tables = run(client("psql", url)?.args(["-XAtc", "SELECT count(*) FROM pg_stat_user_tables"]))?;
    ensure!(tables.trim() == "0", "the database is not empty");
    run(client("pg_restore", url)?.args(["--no-owner", "--single-transaction"]).arg(file))?;
    Ok(())
}

fn client(name: &str, url: &str) -> Result<Command> {
    let mut url = url::Url::parse(url).context("the database URL does not parse")?;
    let mut command = binaries::installed(name).first().context("Postgres is not installed")?.program(name);
    if let Some(password) = url.password() {
        command.env("PGPASSWORD", password);
        let _ = url.set_password(None);
    }
    command.arg("--dbname").arg(url.as_str());
    Ok(command)
}
