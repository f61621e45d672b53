//! The home folder and variables that decide where everything is looked for.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// A value rather than the process's own state, so that tests never see a real home.
#[derive(Clone)]
pub struct Environment {
    home: PathBuf,
    variables: HashMap<OsString, OsString>,
}

impl Environment {
    pub fn of_process() -> anyhow::Result<Self> {
        let home = etcetera::home_dir().context("cannot find the home folder: set HOME")?;
        Ok(Self { home, variables: std::env::vars_os().collect() })
    }

    /// A home with no variables set.
    pub fn at(home: impl Into<PathBuf>) -> Self {
        Self { home: home.into(), variables: HashMap::new() }
    }

    pub fn with(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// An empty variable counts as unset.
    pub fn path(&self, variable: &str) -> Option<PathBuf> {
        self.variables.get(&OsString::from(variable)).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    pub fn text(&self, variable: &str) -> Option<String> {
        self.path(variable)?.into_os_string().into_string().ok()
    }

    /// The folder that `variable` names, else `default` under the home folder.
    pub fn folder(&self, variable: &str, default: &str) -> PathBuf {
        self.path(variable).unwrap_or_else(|| self.home.join(default))
    }
}
