//! The cluster's interface on systems without Unix sockets, where no value of it can exist.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};

pub enum Cluster {}

impl Cluster {
    pub fn open(_data_dir: &Path) -> Result<Self> {
        Self::throwaway()
    }

    pub fn throwaway() -> Result<Self> {
        bail!("the embedded Postgres runs on Linux and macOS only; install Postgres and set DATABASE_URL")
    }

    pub fn url(&self) -> String {
        match *self {}
    }

    pub fn data_dir(&self) -> &Path {
        match *self {}
    }

    pub fn program(&self, _name: &str) -> Command {
        match *self {}
    }

    pub fn process_id(&self) -> Option<u32> {
        match *self {}
    }

    pub fn ensure_running(&self) -> Result<()> {
        match *self {}
    }
}
