//! The half that runs on a developer's machine: reads agents' records, stores them, sends them.

mod api;
pub mod cli;
pub mod components;
pub mod environment;
mod folders;
mod import;
mod logins;
mod preview;
mod project;
mod push;
mod read;
pub mod report;
mod send;
mod service;
mod sign_in;
pub mod sources;
mod status;
mod store;
mod summary;
mod watch;
mod workspaces;

use std::path::PathBuf;

use url::Url;

use self::api::Clients;
use self::environment::Environment;
use self::folders::Folders;
use self::logins::{Login, Origin};
pub use self::push::PushOptions;
pub use self::summary::Summary;
pub use self::watch::{Stopper, Watcher};

/// One person's agents, and the servers that their usage goes to.
pub struct Uploader {
    environment: Environment,
    folders: Folders,
    /// Used in place of every other login.
    local: Option<Login>,
    clients: Clients,
}

impl Uploader {
    pub fn new(environment: Environment) -> Self {
        Self { folders: Folders::of(&environment), environment, local: None, clients: Clients::default() }
    }

    /// Sends to `server` alone and keeps its state in `state_folder`, apart from any real login's.
    /// The person's workspace rules still apply.
    pub fn local(environment: Environment, server: Url, token: String, state_folder: PathBuf) -> Self {
        let mut uploader = Self::new(environment);
        uploader.folders.state = state_folder;
        uploader.local = Some(Login { server, token, allow_http: false, origin: Origin::Local });
        uploader
    }
}
