//! Where the uploader keeps its own files.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::environment::Environment;

pub struct Folders {
    pub config: PathBuf,
    pub state: PathBuf,
}

impl Folders {
    pub fn of(environment: &Environment) -> Self {
        let [config, state] = if cfg!(windows) {
            [("APPDATA", "AppData/Roaming"), ("LOCALAPPDATA", "AppData/Local")]
        } else {
            [("XDG_CONFIG_HOME", ".config"), ("XDG_STATE_HOME", ".local/state")]
        }
        .map(|(variable, default)| environment.folder(variable, default).join("tollbook"));
        Self { config, state }
    }

    pub fn workspaces(&self) -> PathBuf {
        self.config.join("workspaces.toml")
    }

    pub fn logins(&self) -> PathBuf {
        self.config.join("logins.json")
    }

    /// Waits until no other uploader is at work, and keeps them out until the file is dropped.
    pub fn lock(&self) -> anyhow::Result<File> {
        create_private_folder(&self.state)?;
        let path = self.state.join("lock");
        let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
        locked.with_context(|| format!("cannot lock {}", path.display()))
    }
}

fn create_private_folder(folder: &Path) -> anyhow::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// Replaces a file, whole or not at all, with one that only its owner can read.
pub fn write_private(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let folder = path.parent().context("a file has a folder")?;
    create_private_folder(folder)?;
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A file's text, or `None` where there is no such file.
pub fn read_if_present(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
