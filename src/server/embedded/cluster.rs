//! Shares one Postgres among the processes that need it: the first starts it, the last stops it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use super::binaries::{self, Binaries};
use super::folder::Folder;
use super::postmaster::Postmaster;
use super::{default_data_dir, download};

const OLDEST_MAJOR_VERSION: u32 = 15;

/// Waits for its standard input to close, which the system does however the owner ends.
/// Removal is tried again because an orphaned `initdb` may still be writing.
const JANITOR: &str = r#"
trap '' HUP INT TERM
read -r _
for attempt in 1 2 3 4 5; do
    "$1" stop --mode=immediate --pgdata "$2/postgres/data"
    rm -rf "$2" "$3" && break
    sleep 1
done"#;

/// A hold on a running Postgres.
pub struct Cluster {
    postmaster: Postmaster,
    /// Locked in shared mode by every holder. The system releases it for one that is killed.
    hold: File,
    janitor: Option<Child>,
}

impl Cluster {
    /// Starts the cluster under `data_dir`, creating it if need be, or joins it if it is running.
    pub fn open(data_dir: &Path) -> Result<Self> {
        Self::hold(data_dir, false)
            .with_context(|| format!("cannot start the embedded Postgres in {}", data_dir.display()))
    }

    /// An empty cluster that is stopped and deleted when dropped, or when this process dies.
    pub fn throwaway() -> Result<Self> {
        // Not TMPDIR, which the account that root lends to Postgres may be unable to enter.
        let data_dir = tempfile::Builder::new().prefix("tollbook-").tempdir_in("/tmp")?;
        let cluster = Self::hold(data_dir.path(), true).context("cannot start a temporary Postgres")?;
        let _ = data_dir.keep();
        Ok(cluster)
    }

    /// The database `tollbook`, as the superuser, for sqlx and for Postgres's own programs.
    pub fn url(&self) -> String {
        let sockets = self.postmaster.folder.sockets.display();
        format!("postgres://tollbook@localhost:5432/tollbook?host={sockets}&sslmode=disable")
    }

    /// The folder by which another process can [`open`](Self::open) this cluster.
    pub fn data_dir(&self) -> &Path {
        &self.postmaster.folder.data_dir
    }

    /// One of the programs that came with this Postgres, such as `psql`.
    pub fn program(&self, name: &str) -> Command {
        self.postmaster.binaries.program(name)
    }

    /// The id of Postgres's first process.
    pub fn process_id(&self) -> Option<u32> {
        self.postmaster.process_id()
    }

    /// Starts Postgres again if it has died. Costs one socket connection when it has not.
    pub fn ensure_running(&self) -> Result<()> {
        let _turn = Turn::wait(&self.postmaster.folder)?;
        self.postmaster.ensure_running()
    }

    fn hold(data_dir: &Path, is_throwaway: bool) -> Result<Self> {
        let folder = Folder::prepare(data_dir)?;
        let turn = Turn::wait(&folder)?;
        let data_version = match fs::read_to_string(folder.path("data/PG_VERSION")) {
            Ok(version) => Some(version.trim().parse().context("data/PG_VERSION is damaged")?),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            Err(error) => return Err(error).context("cannot read data/PG_VERSION"),
        };
        // A download must outlive a throwaway cluster, and lie where the account can run it.
        let keeps_downloads = !is_throwaway && folder.is_reachable();
        let downloads = || if keeps_downloads { Ok(folder.data_dir.clone()) } else { default_data_dir() };
        let postmaster = Postmaster { binaries: server_binaries(data_version, downloads)?, folder };
        let janitor = is_throwaway.then(|| spawn_janitor(&postmaster)).transpose()?;
        if data_version.is_none() {
            postmaster.initialize()?;
        }
        let hold = postmaster.folder.open("holders.lock")?;
        hold.lock_shared()?;
        postmaster.ensure_running()?;
        drop(turn);
        Ok(Self { postmaster, hold, janitor })
    }

    fn release(&mut self) -> Result<()> {
        if let Some(janitor) = &mut self.janitor {
            // Waiting closes its standard input.
            janitor.wait()?;
            return Ok(());
        }
        let _turn = Turn::wait(&self.postmaster.folder)?;
        self.hold.unlock()?;
        if self.hold.try_lock().is_ok() {
            self.hold.unlock()?;
            self.postmaster.stop()?;
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::warn!("cannot stop the embedded Postgres: {error:#}");
        }
    }
}

/// The sole right to create, start, join or stop the cluster.
struct Turn(File);

impl Turn {
    fn wait(folder: &Folder) -> Result<Self> {
        let file = folder.open("control.lock")?;
        file.lock().context("cannot lock a file in the data folder")?;
        Ok(Self(file))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child, between fork and exec, has a copy.
        let _ = self.0.unlock();
    }
}

/// Binaries of the major version that wrote the data, or for a new cluster the newest.
fn server_binaries(
    data_version: Option<u32>,
    downloads: impl FnOnce() -> Result<PathBuf>,
) -> Result<Binaries> {
    let suits = |version| data_version.map_or(version >= OLDEST_MAJOR_VERSION, |needed| version == needed);
    if let Some(found) = binaries::installed("postgres").into_iter().find(|found| suits(found.major_version))
    {
        return Ok(found);
    }
    let wanted = data_version.map_or(format!("{OLDEST_MAJOR_VERSION} or later"), |needed| {
        format!("{needed}, which wrote this data,")
    });
    let mut problem = format!("Postgres {wanted} is not installed");
    if suits(download::MAJOR_VERSION) {
        match downloads().and_then(|parent| download::binaries(&parent)) {
            Ok(downloaded) => {
                binaries::DOWNLOADED.get_or_init(|| downloaded.clone());
                return Ok(downloaded);
            }
            Err(cause) => problem += &format!(" and cannot be downloaded ({cause:#})"),
        }
    }
    bail!(
        "{problem}.\nRun `{}`, or name its folder in {}, or set DATABASE_URL to use another database",
        binaries::install_command(data_version),
        binaries::FOLDER_VARIABLE
    )
}

fn spawn_janitor(postmaster: &Postmaster) -> Result<Child> {
    let folder = &postmaster.folder;
    folder.account.take(&File::open(&folder.data_dir)?)?;
    let mut janitor = folder.account.command(Path::new("/bin/sh"));
    janitor.args(["-c", JANITOR, "tollbook-janitor"]);
    janitor.args([&postmaster.binaries.path("pg_ctl"), &folder.data_dir, &folder.sockets]);
    Ok(janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}
