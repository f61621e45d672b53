//! The system account that Postgres runs as. It refuses to be root, so root lends it another.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, fchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::unistd::{User, getegid, geteuid};

#[derive(Clone, Copy)]
pub struct Account {
    pub user_id: u32,
    group_id: u32,
}

impl Account {
    fn for_new_cluster() -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self { user_id: geteuid().as_raw(), group_id: getegid().as_raw() });
        }
        let user = ["postgres", "nobody"]
            .into_iter()
            .find_map(|name| User::from_name(name).ok().flatten())
            .context("Postgres cannot run as root; create the user `postgres`, or set DATABASE_URL")?;
        Ok(Self { user_id: user.uid.as_raw(), group_id: user.gid.as_raw() })
    }

    /// The account for the cluster in `folder`: root acts as its owner, whoever that is.
    pub fn for_folder(folder: &Path) -> Result<Self> {
        match folder.metadata() {
            Ok(owner) if geteuid().is_root() && owner.uid() != 0 => {
                Ok(Self { user_id: owner.uid(), group_id: owner.gid() })
            }
            _ => Self::for_new_cluster(),
        }
    }

    /// A program that runs as this account, with none of the server's secrets in its environment,
    /// and out of reach of the terminal's Ctrl-C.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("LC_ALL", "C").current_dir("/").process_group(0).stdin(Stdio::null());
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        if self.is_borrowed() {
            command.uid(self.user_id).gid(self.group_id);
        }
        command
    }

    pub fn take(self, file: &File) -> std::io::Result<()> {
        if self.is_borrowed() {
            fchown(file, Some(self.user_id), Some(self.group_id))?;
        }
        Ok(())
    }

    /// Lets this account pass through the data folder, and says whether it can now get there.
    /// Folders above it are not ours to change.
    pub fn admit_to(self, data_dir: &Path) -> Result<bool> {
        if !self.is_borrowed() || self.can_enter(data_dir) {
            return Ok(true);
        }
        if !data_dir.parent().is_some_and(|parent| self.can_enter(parent)) {
            return Ok(false);
        }
        let mode = data_dir.metadata()?.mode();
        chown(data_dir, None, Some(self.group_id))?;
        fs::set_permissions(data_dir, Permissions::from_mode(mode & !0o070 | 0o010))?;
        Ok(true)
    }

    /// Asks the system, since mode bits alone leave out access lists.
    fn can_enter(self, folder: &Path) -> bool {
        let mut probe = self.command(Path::new("/bin/sh"));
        probe.args(["-c", ":"]).current_dir(folder).status().is_ok()
    }

    fn is_borrowed(self) -> bool {
        self.user_id != geteuid().as_raw()
    }
}
