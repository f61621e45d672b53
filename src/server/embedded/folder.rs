//! The cluster's files: `postgres/` in the data folder, closed to every other user.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use sha2::{Digest, Sha256};

use super::account::Account;

/// A socket's whole path has room for 103 bytes on macOS, and Postgres adds a name of 14.
const LONGEST_SOCKET_FOLDER: usize = 89;

pub struct Folder {
    pub account: Account,
    pub data_dir: PathBuf,
    /// The same for every process and every restart, so a URL stays good.
    pub sockets: PathBuf,
    root: PathBuf,
    /// `root`, open and inherited, where a folder above it (root's home, say) is closed to the account.
    handle: Option<OwnedFd>,
}

impl Folder {
    pub fn prepare(data_dir: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o755).create(data_dir)?;
        let data_dir = data_dir.canonicalize()?;
        let root = data_dir.join("postgres");
        let account = Account::for_folder(&root)?;
        let is_reachable = account.admit_to(&data_dir)?;
        ensure!(
            is_reachable || cfg!(target_os = "linux"),
            "Postgres cannot run as root, and no other user can reach this folder; set TOLLBOOK_DATA_DIR \
             to another, such as /var/lib/tollbook"
        );
        let opened = create_private(&root, account)?;
        // Unlike the standard library's, this copy stays open in the programs that are started.
        let handle = (!is_reachable).then(|| nix::unistd::dup(&opened)).transpose()?;
        Ok(Self { account, data_dir, sockets: socket_folder(&root, is_reachable), root, handle })
    }

    /// Whoever reaches the socket is the superuser, so its folder is the only lock on the database.
    pub fn prepare_sockets(&self) -> Result<()> {
        create_private(&self.sockets, self.account).map(drop)
    }

    /// Removes a socket folder that is kept apart from the data, once it is empty.
    pub fn tidy_sockets(&self) {
        if self.sockets != self.root {
            let _ = std::fs::remove_dir(&self.sockets);
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Whether the account can get to the data folder by its path.
    pub fn is_reachable(&self) -> bool {
        self.handle.is_none()
    }

    /// As [`Self::path`], for a program that runs as the account.
    pub fn path_for_account(&self, name: &str) -> PathBuf {
        match &self.handle {
            Some(handle) => format!("/proc/self/fd/{}/{name}", handle.as_raw_fd()).into(),
            None => self.path(name),
        }
    }

    /// Opens one of the cluster's files for reading and appending, creating it for the account.
    pub fn open(&self, name: &str) -> Result<File> {
        let path = self.path(name);
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).mode(0o600).custom_flags(OFlag::O_NOFOLLOW.bits());
        let file = options.open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        self.account.take(&file)?;
        Ok(file)
    }
}

/// The cluster's own folder where its path is short and needs no quoting, else one under `/tmp`.
fn socket_folder(root: &Path, is_reachable: bool) -> PathBuf {
    let bytes = root.as_os_str().as_bytes();
    let is_plain = bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte));
    if is_reachable && is_plain && bytes.len() <= LONGEST_SOCKET_FOLDER {
        return root.to_owned();
    }
    format!("/tmp/tollbook-{}", hex::encode(&Sha256::digest(bytes)[..12])).into()
}

fn create_private(path: &Path, account: Account) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let folder = OpenOptions::new()
        .read(true)
        .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_DIRECTORY).bits())
        .open(path)
        .with_context(|| format!("cannot open {} as a folder of this user's", path.display()))?;
    if folder.metadata()?.uid() == 0 {
        account.take(&folder)?;
    }
    let metadata = folder.metadata()?;
    ensure!(metadata.uid() == account.user_id, "{} belongs to another user", path.display());
    if metadata.mode() & 0o077 != 0 {
        folder.set_permissions(Permissions::from_mode(0o700))?;
    }
    Ok(folder)
}
