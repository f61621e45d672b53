//! Finds the agents, commands, skills, plugins, tools and MCP servers that are defined on this machine.

use std::path::PathBuf;

use super::environment::Environment;
use super::sources::Memory;
use crate::protocol::Definition;

/// A definition, and for a project's own the folder it was found in. `project` is not filled in yet.
pub struct Found {
    pub definition: Definition,
    pub directory: Option<PathBuf>,
}

#[derive(Default)]
pub struct Discovery {
    pub found: Vec<Found>,
    /// To store with the inventory, as a [`Reading`](super::sources::Reading)'s cursors are.
    pub cursors: Vec<(String, Option<Vec<u8>>)>,
}

/// Every definition in the user's roots and in `projects`, or `None` when no file has changed.
pub fn discover(_: &Environment, _projects: &[PathBuf], _: &dyn Memory) -> anyhow::Result<Option<Discovery>> {
    Ok(None)
}

/// The folders whose changes call for [`discover`]. They need not exist.
pub fn roots(_: &Environment, _projects: &[PathBuf]) -> Vec<PathBuf> {
    Vec::new()
}
