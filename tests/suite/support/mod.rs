//! Real servers on a real Postgres, laptops with scratch homes, and batches to send.

mod batch;
mod laptop;
mod postgres;
mod server;

use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

pub use batch::{batch, request, with};
pub use laptop::Laptop;
pub use postgres::{TestDatabase, postgres_program};
pub use server::{Answer, Server};

pub const UPLOADER: &str = env!("CARGO_BIN_EXE_tollbook");
pub const SERVER: &str = env!("CARGO_BIN_EXE_tollbook-server");

/// Long enough for a busy machine. Nothing that passes waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A command that sees `home` and `PATH`, and nothing else of this machine's user.
pub fn isolated(program: impl AsRef<std::ffi::OsStr>, home: &std::path::Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.current_dir(home).stdin(std::process::Stdio::null());
    command
}

/// A TypeScript file in `tests/node`, whose packages `tests/run` installs.
pub fn node_script(name: &str, home: &std::path::Path) -> Command {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node");
    assert!(
        folder.join("node_modules").exists(),
        "run the tests with tests/run, which installs what they need"
    );
    let mut command = isolated("node", home);
    command.current_dir(folder).args(["--import", "tsx", name]);
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(status.success(), "{:?} ended with {status}:\n{stdout}\n{stderr}", command.get_args());
    stdout
}

/// A child that is killed when the test ends, however it ends.
pub struct Running(pub Child);

impl Running {
    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// Asks it to stop, as a service manager does, and says whether it ended well.
    pub fn terminate(&mut self) -> bool {
        succeed(Command::new("sh").args(["-c", "kill -TERM $0", &self.0.id().to_string()]));
        self.0.wait().unwrap().success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
