//! Finds the agents, commands, skills, plugins, tools and MCP servers that are defined on this machine.

mod document;
mod layouts;
pub mod names;
mod scanner;
mod stamps;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use self::layouts::{Content, Layout, Listing, layout};
pub use self::scanner::Scan;
use self::scanner::{Purpose, Scanner};
use self::stamps::Stamps;
use super::environment::Environment;
use super::sources::Memory;
use crate::protocol::{Definition, Harness};

const KEY_PREFIX: &str = "components:";

/// A definition, and for a project's own the folder it was found in. `project` is not filled in yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// The last scan of one harness's user roots, or of one project.
#[derive(Default, Serialize, Deserialize)]
struct Place {
    stamps: Stamps,
    found: Vec<Found>,
}

/// Every definition in the user's roots and in `projects`, or `None` when no file has changed.
pub fn discover(
    environment: &Environment,
    projects: &[PathBuf],
    memory: &dyn Memory,
) -> anyhow::Result<Option<Discovery>> {
    let mut remembered = BTreeMap::new();
    memory.scan(KEY_PREFIX, &mut |key, value| {
        remembered.insert(key.to_owned(), serde_json::from_slice::<Place>(value).ok());
    })?;

    let layouts: Vec<_> = Harness::iter().map(|harness| (harness, layout(harness, environment))).collect();
    let projects: BTreeSet<_> = projects.iter().map(PathBuf::as_path).collect();
    let user_places = layouts.chunks(1).map(|layouts| (layouts, None));
    let project_places = projects.iter().map(|project| (&layouts[..], Some(*project)));

    let (mut found, mut cursors) = (BTreeSet::new(), Vec::new());
    for (layouts, directory) in user_places.chain(project_places) {
        let key = place_key(&layouts[0].1, directory);
        let place = match remembered.remove(&key).flatten().filter(|place| place.stamps.hold()) {
            Some(place) => place,
            None => {
                let place = scan_place(environment, layouts, directory);
                cursors.push((key, Some(serde_json::to_vec(&place)?)));
                place
            }
        };
        // A user's settings also speak of projects that nobody asked about.
        let is_wanted = |folder: &PathBuf| projects.iter().any(|project| project.starts_with(folder));
        found.extend(
            place
                .found
                .into_iter()
                .filter(|found| directory.is_some() || found.directory.as_ref().is_none_or(is_wanted)),
        );
    }
    cursors.extend(remembered.into_keys().map(|key| (key, None)));
    Ok((!cursors.is_empty()).then(|| Discovery { found: found.into_iter().collect(), cursors }))
}

/// The folders whose changes call for [`discover`]. They need not exist.
pub fn roots(environment: &Environment, projects: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = BTreeSet::new();
    for harness in Harness::iter() {
        let Layout { user, project, .. } = layout(harness, environment);
        let in_projects =
            projects.iter().flat_map(|folder| project.iter().map(|root| (folder.join(&root.path), root)));
        for (path, root) in user.iter().map(|root| (root.path.clone(), root)).chain(in_projects) {
            for content in root.contents {
                if let (Content::Files(folder, _), Listing::Always | Listing::WhenSetUp) =
                    (content, root.listing)
                {
                    folders.insert(path.join(folder));
                }
            }
        }
    }
    folders.into_iter().collect()
}

/// All that a harness loads for the user, or for one working directory, to put names to its usage.
pub fn loaded_by(harness: Harness, environment: &Environment, directory: Option<&Path>) -> Scan {
    let (purpose, stamps) = (Purpose::Attribution, &mut Stamps::default());
    Scanner { environment, harness, purpose, stamps, scan: Scan::default() }
        .run(&layout(harness, environment), directory)
}

/// It names the roots and the version, so that a scan is not reused once either has changed.
fn place_key(layout: &Layout, directory: Option<&Path>) -> String {
    let user_roots = || layout.user.iter().map(|root| root.path.as_path()).collect();
    let paths: Vec<_> = directory.map_or_else(user_roots, |directory| vec![directory]);
    let scope = if directory.is_some() { "project" } else { "user" };
    format!("{KEY_PREFIX}{}:{scope}:{paths:?}", env!("CARGO_PKG_VERSION"))
}

fn scan_place(environment: &Environment, layouts: &[(Harness, Layout)], directory: Option<&Path>) -> Place {
    let mut place = Place::default();
    for (harness, layout) in layouts {
        let (harness, purpose, stamps) = (*harness, Purpose::Inventory, &mut place.stamps);
        let scan =
            Scanner { environment, harness, purpose, stamps, scan: Scan::default() }.run(layout, directory);
        place.found.extend(scan.components.into_iter().map(|component| component.found));
    }
    place
}
