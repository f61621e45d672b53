//! Finds the installations of Postgres on this machine.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::run;

/// Names the only folder to look in.
pub const FOLDER_VARIABLE: &str = "TOLLBOOK_POSTGRES_BIN";

/// A build that this process's cluster runs on and that no search would find.
pub static DOWNLOADED: OnceLock<Binaries> = OnceLock::new();

/// Packages that stay off `PATH`: a parent folder, and how the names of its children start.
const PACKAGE_FOLDERS: [(&str, &str); 9] = [
    ("/usr/lib/postgresql", ""),                          // Debian, Ubuntu
    ("/usr", "pgsql-"),                                   // Red Hat
    ("/usr/lib", "postgresql"),                           // SUSE
    ("/usr/libexec", "postgresql"),                       // Alpine
    ("/opt/homebrew/opt", "postgresql"),                  // Homebrew on Apple silicon
    ("/usr/local/opt", "postgresql"),                     // Homebrew on Intel
    ("/opt/local/lib", "postgresql"),                     // MacPorts
    ("/Applications/Postgres.app/Contents/Versions", ""), // Postgres.app
    (r"C:\Program Files\PostgreSQL", ""),
];

/// One installation's programs.
#[derive(Clone, Debug)]
pub struct Binaries {
    folder: PathBuf,
    pub major_version: u32,
}

impl Binaries {
    /// The installation in `folder`, if `program` there runs.
    pub fn at(folder: &Path, program: &str) -> anyhow::Result<Self> {
        // The program's siblings are beside the file itself, not beside a link to it.
        let program = executable(folder, program).canonicalize()?;
        let banner = run(Command::new(&program).arg("--version"))?;
        let major_version = major_version(&banner)
            .ok_or_else(|| anyhow::anyhow!("{} names no version", program.display()))?;
        Ok(Self { folder: program.with_file_name(""), major_version })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        executable(&self.folder, name)
    }

    pub fn program(&self, name: &str) -> Command {
        Command::new(self.path(name))
    }
}

/// Every working installation that has `program`, the newest first.
pub fn installed(program: &str) -> Vec<Binaries> {
    let mut found: Vec<_> =
        candidate_folders().iter().filter_map(|folder| Binaries::at(folder, program).ok()).collect();
    found.extend(DOWNLOADED.get().cloned());
    found.sort_by_key(|binaries| Reverse(binaries.major_version));
    found
}

/// The command that installs a server and its client programs here, of one major version or any.
pub fn install_command(major_version: Option<u32>) -> String {
    let versioned = |joint: &str| major_version.map(|major| format!("{joint}{major}")).unwrap_or_default();
    let has = |release_file: &str| Path::new("/etc").join(release_file).exists();
    if cfg!(target_os = "macos") {
        format!("brew install postgresql@{}", major_version.unwrap_or(18))
    } else if cfg!(windows) {
        format!("winget install PostgreSQL.PostgreSQL.{}", major_version.unwrap_or(18))
    } else if has("alpine-release") {
        format!("apk add postgresql{}", versioned(""))
    } else if has("redhat-release") {
        format!("sudo dnf install postgresql{}-server", versioned(""))
    } else if has("arch-release") {
        "sudo pacman -S postgresql".into()
    } else {
        format!("sudo apt install postgresql{}", versioned("-"))
    }
}

fn candidate_folders() -> Vec<PathBuf> {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
        return vec![folder.into()];
    }
    let mut folders = Vec::new();
    for (parent, prefix) in PACKAGE_FOLDERS {
        let children = Path::new(parent).read_dir().into_iter().flatten().flatten();
        let packages = children.filter(|child| child.file_name().to_string_lossy().starts_with(prefix));
        folders.extend(packages.map(|package| package.path().join("bin")));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    folders.extend(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    folders
}

fn executable(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).with_extension(env::consts::EXE_EXTENSION)
}

/// The 15 of `postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)`.
fn major_version(banner: &str) -> Option<u32> {
    let version = banner.split_whitespace().nth(2)?;
    version.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}
