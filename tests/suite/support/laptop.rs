use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Running, Server, UPLOADER, isolated, succeed};

/// A scratch home in which the real `tollbook` runs.
pub struct Laptop {
    pub variables: Vec<(String, String)>,
    home: TempDir,
}

impl Laptop {
    /// Knows no server.
    pub fn offline() -> Self {
        Self { variables: Vec::new(), home: TempDir::new().unwrap() }
    }

    pub fn of(server: &Server, token: &str) -> Self {
        let variables =
            vec![("TOLLBOOK_URL".into(), server.url.clone()), ("TOLLBOOK_TOKEN".into(), token.into())];
        Self { variables, ..Self::offline() }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Copies a folder's contents into the home, such as a recording's.
    pub fn copy_from(&self, folder: impl AsRef<Path>) {
        for entry in walkdir::WalkDir::new(&folder).into_iter().map(Result::unwrap) {
            if entry.file_type().is_file() {
                self.write(entry.path().strip_prefix(&folder).unwrap(), std::fs::read(entry.path()).unwrap());
            }
        }
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = isolated(UPLOADER, self.home());
        command.envs(self.variables.iter().cloned()).args(arguments);
        command
    }

    /// The standard output of a run that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        succeed(&mut self.command(arguments))
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running(self.command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}
