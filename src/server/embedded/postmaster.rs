//! Creates, starts and stops one cluster's Postgres. The caller lets one process do so at a time.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{SysconfVar, sysconf};

use super::binaries::Binaries;
use super::folder::Folder;
use super::run;

/// Recovery after a crash replays up to `max_wal_size`, which takes minutes on a slow disk.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const LOG: &str = "postgres.log";
const LARGEST_KEPT_LOG: u64 = 10 << 20;

pub struct Postmaster {
    pub folder: Folder,
    pub binaries: Binaries,
}

impl Postmaster {
    /// Builds the cluster under another name and renames it, so an interrupted run leaves no half.
    pub fn initialize(&self) -> Result<()> {
        // An `initdb` outlives an owner that is killed, and must end before its folder is reused.
        let life = self.await_life()?;
        let unfinished = self.folder.path_for_account("unfinished");
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished)?;
        }
        run(self
            .command("initdb")
            .args(["--username=tollbook", "--encoding=UTF8", "--locale=C", "--data-checksums", "--no-sync"])
            .args(["--auth-local=trust", "--auth-host=reject", "--pgdata"])
            .arg(&unfinished)
            .stdin(life))?;
        let (statements, mut writer) = std::io::pipe()?;
        writeln!(writer, "CREATE DATABASE tollbook")?;
        drop(writer);
        run(self
            .command("postgres")
            .args(["--single", "-F", "-c", "exit_on_error=on", "-D"])
            .arg(&unfinished)
            .arg("postgres")
            .stdin(statements))?;
        writeln!(self.folder.open("unfinished/postgresql.conf")?, "include_if_exists 'tollbook.conf'")?;
        run(self.command("initdb").args(["--sync-only", "--pgdata"]).arg(&unfinished))?;
        fs::rename(&unfinished, self.folder.path("data"))?;
        Ok(File::open(self.folder.path("."))?.sync_all()?)
    }

    /// Returns once Postgres takes connections, starting it if none of its processes is left.
    pub fn ensure_running(&self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let mut has_started = false;
        while !self.is_ready() {
            if let Some(life) = self.claim_life()? {
                ensure!(!has_started, "Postgres stopped as it started. {}", self.end_of_log());
                self.spawn(life)?;
                has_started = true;
            }
            ensure!(Instant::now() < deadline, "Postgres is still not ready. {}", self.end_of_log());
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Ends open sessions, writes a checkpoint and waits for the last process to go.
    pub fn stop(&self) -> Result<()> {
        // Without an answer, the recorded process id may by now be another program's.
        if self.answers() {
            run(self
                .command("pg_ctl")
                .args(["stop", "--mode=fast", "--no-wait", "--pgdata"])
                .arg(self.folder.path_for_account("data")))?;
            self.await_life()?;
        }
        self.folder.tidy_sockets();
        Ok(())
    }

    pub fn process_id(&self) -> Option<u32> {
        self.status_line(0)?.parse().ok()
    }

    fn is_ready(&self) -> bool {
        // In this order: a killed Postgres leaves "ready" behind until its successor listens.
        self.answers() && self.status_line(7).is_some_and(|status| status.trim() == "ready")
    }

    fn answers(&self) -> bool {
        UnixStream::connect(self.folder.sockets.join(".s.PGSQL.5432")).is_ok()
    }

    fn status_line(&self, index: usize) -> Option<String> {
        let status = fs::read(self.folder.path("data/postmaster.pid")).ok()?;
        String::from_utf8_lossy(&status).lines().nth(index).map(str::to_owned)
    }

    /// A lock that every Postgres process inherits as its standard input, so it is free exactly
    /// when they have all gone. A process id cannot tell that: ids are reused, and zombies keep them.
    fn claim_life(&self) -> Result<Option<File>> {
        let life = self.folder.open("running.lock")?;
        match life.try_lock() {
            Ok(()) => Ok(Some(life)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => bail!("cannot lock a file in the data folder: {error}"),
        }
    }

    fn await_life(&self) -> Result<File> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(life) = self.claim_life()? {
                return Ok(life);
            }
            ensure!(Instant::now() < deadline, "Postgres is still stopping. {}", self.end_of_log());
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn spawn(&self, life: File) -> Result<()> {
        self.folder.prepare_sockets()?;
        let mut tuning = self.folder.open("data/tollbook.conf")?;
        tuning.set_len(0)?;
        tuning.write_all(settings(memory_in_megabytes()).as_bytes())?;
        let log = self.folder.open(LOG)?;
        if log.metadata()?.len() > LARGEST_KEPT_LOG {
            log.set_len(0)?;
        }

        let mut postgres = self.command("postgres");
        postgres.arg("-D").arg(self.folder.path_for_account("data")).arg("-k").arg(&self.folder.sockets);
        // On the command line, where no configuration file can override them.
        postgres.args(["--port=5432", "--listen_addresses=", "--unix_socket_permissions=0700", "--fsync=on"]);
        // Postgres refuses to start while its last id is in use, unless told that it is an ancestor's.
        // Its other guard against a second server, on shared memory, still applies.
        postgres.envs(self.process_id().map(|stale| ("PG_GRANDPARENT_PID", stale.to_string())));
        let mut child = postgres
            .stdin(life)
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .context("cannot start Postgres")?;
        thread::spawn(move || child.wait());
        Ok(())
    }

    fn command(&self, name: &str) -> Command {
        self.folder.account.command(&self.binaries.path(name))
    }

    fn end_of_log(&self) -> String {
        let mut end = Vec::new();
        if let Ok(mut log) = self.folder.open(LOG) {
            // Seeking fails on a shorter log, which is then read whole.
            let _ = log.seek(SeekFrom::End(-2000));
            let _ = log.read_to_end(&mut end);
        }
        let end = String::from_utf8_lossy(&end);
        let lines: Vec<_> = end.lines().collect();
        let last_lines = lines[lines.len().saturating_sub(6)..].join("\n");
        format!("{} ends:\n{last_lines}", self.folder.path(LOG).display())
    }
}

/// A modest share of the machine, which may be somebody's laptop.
fn settings(memory_in_megabytes: u64) -> String {
    let shared_buffers = (memory_in_megabytes / 12).clamp(64, 2048);
    let work_mem = (memory_in_megabytes / 256).clamp(4, 64);
    let effective_cache_size = (memory_in_megabytes / 2).max(128);
    format!(
        "# Rewritten at every start. Override a setting with ALTER SYSTEM.
max_connections = 300
shared_buffers = {shared_buffers}MB
work_mem = {work_mem}MB
effective_cache_size = {effective_cache_size}MB
max_wal_size = 2GB
random_page_cost = 1.1
jit = off
timezone = UTC
log_timezone = UTC
log_checkpoints = off
"
    )
}

/// The machine's memory, or a container's limit where that is lower.
fn memory_in_megabytes() -> u64 {
    let value = |variable| sysconf(variable).ok().flatten().and_then(|value| u64::try_from(value).ok());
    #[cfg(target_os = "linux")]
    let pages = value(SysconfVar::_PHYS_PAGES);
    #[cfg(not(target_os = "linux"))]
    let pages: Option<u64> = None;
    let installed = pages.zip(value(SysconfVar::PAGE_SIZE)).map_or(8 << 30, |(pages, size)| pages * size);
    let limit =
        fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    installed.min(limit.unwrap_or(u64::MAX)) >> 20
}
