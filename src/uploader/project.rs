//! Names the project that a folder belongs to, without running git.

use std::fs;
use std::path::{Path, PathBuf};

use configparser::ini::Ini;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::protocol::limits::fit_name;

/// Where a session ran. Only `project` ever leaves the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub project: Option<String>,
    /// As the harness recorded it.
    pub directory: Option<PathBuf>,
    /// The same with links followed.
    pub resolved: Option<PathBuf>,
    /// The top of its repository; for a linked worktree, of the main one.
    pub checkout: Option<PathBuf>,
    /// The person imported it by hand, so it needs no project to be sent.
    pub imported: bool,
}

impl Place {
    pub fn locate(home: &Path, directory: Option<&Path>, remote: Option<&str>) -> Self {
        let recorded = remote.and_then(remote_name);
        let Some(directory) = directory else { return Self { project: recorded, ..Self::default() } };
        let (home, resolved) = (resolve(home), resolve(directory));
        // A home folder kept in git does not make everything under it one project.
        let repository = resolved
            .ancestors()
            .take_while(|folder| folder.is_absolute() && !is_home(&home, folder))
            .find_map(Repository::at);
        let checkout = repository.as_ref().map(|repository| repository.checkout.as_path());
        let named = checkout.unwrap_or(&resolved);
        let project = recorded
            .or_else(|| repository.as_ref()?.remote_name())
            .or_else(|| folder_name(named).filter(|_| !is_home(&home, named)));
        // Places are stored as JSON, which holds only Unicode.
        let text = |path: &Path| PathBuf::from(&*path.to_string_lossy());
        Self {
            project,
            directory: Some(text(directory)),
            resolved: Some(text(&resolved)),
            checkout: checkout.map(text),
            imported: false,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.checkout, &self.resolved, &self.directory].into_iter().filter_map(Option::as_deref)
    }
}

/// Follows links in as much of `path` as still exists.
pub fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().filter(|part| part.is_absolute()).find_map(|part| {
        let rest = path.strip_prefix(part).ok()?;
        Some(part.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    resolved.unwrap_or_else(|| path.into())
}

/// Splits on both separators, since a session may have been recorded on another system.
fn segments(folder: &Path) -> Vec<String> {
    let text = folder.to_string_lossy();
    text.split(['/', '\\']).filter(|part| !part.is_empty() && !part.ends_with(':')).map(Into::into).collect()
}

fn folder_name(folder: &Path) -> Option<String> {
    segments(folder).pop().map(|name| fit_name(&name)).filter(|name| !name.is_empty())
}

/// This machine's home, or the usual place of one on the machine that a session was copied from.
fn is_home(home: &Path, folder: &Path) -> bool {
    folder == home
        || match segments(folder).as_slice() {
            [only] => only == "root",
            [parent, _] => parent == "home" || parent == "Users",
            _ => false,
        }
}

struct Repository {
    checkout: PathBuf,
    config: PathBuf,
}

impl Repository {
    fn at(folder: &Path) -> Option<Self> {
        let marker = folder.join(".git");
        if marker.is_dir() {
            return Some(Self { checkout: folder.into(), config: marker.join("config") });
        }
        // A submodule or a linked worktree. Only the latter shares another folder's configuration.
        let git = folder.join(fs::read_to_string(marker).ok()?.strip_prefix("gitdir:")?.trim());
        let common = match fs::read_to_string(git.join("commondir")) {
            Ok(common) => resolve(&git.join(common.trim())),
            // Git has pruned the worktree's record, but its place still tells whose it was.
            Err(_) if git.parent()?.ends_with("worktrees") => resolve(git.parent()?.parent()?),
            Err(_) => return Some(Self { checkout: folder.into(), config: git.join("config") }),
        };
        let hidden = common.file_name()?.to_string_lossy().starts_with('.');
        let checkout = if hidden { common.parent()? } else { &common };
        Some(Self { checkout: checkout.into(), config: common.join("config") })
    }

    /// Of `origin`, else of the first remote by name.
    fn remote_name(&self) -> Option<String> {
        let text = fs::read(&self.config).ok()?;
        let mut parser = Ini::new();
        // A password may hold either comment sign, and cutting there would pass its start off as a host.
        parser.set_inline_comment_symbols(Some(&[]));
        let sections = parser.read(String::from_utf8_lossy(&text).into()).ok()?;
        let remotes = sections.iter().filter(|(section, _)| section.starts_with("remote "));
        let urls = remotes.filter_map(|(section, keys)| Some((section, keys.get("url")?.as_ref()?)));
        let (_, url) = urls.min_by_key(|(section, _)| (*section != "remote \"origin\"", *section))?;
        remote_name(url.split_whitespace().next()?.trim_matches('"'))
    }
}

/// `host/owner/repo`, or `None` for a remote that is a local path.
pub fn remote_name(remote: &str) -> Option<String> {
    let remote = remote.trim();
    let (scheme, address) = remote.split_once("://").unwrap_or(("", remote));
    // Not left to the URL parser: an unescaped password may hold any of its delimiters.
    let location = address.rsplit('@').next()?;
    let url = if scheme.is_empty() {
        let (host, path) = location.split_once(':')?;
        let is_path = host.len() < 2 || host.contains(['/', '\\']) || path.starts_with(':');
        (!is_path).then(|| format!("ssh://{host}/{path}"))?
    } else {
        (scheme != "file").then(|| format!("https://{location}"))?
    };
    let url = Url::parse(&url).ok()?;
    let path = url.path().trim_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path).trim_end_matches('/');
    let host = url.host_str()?.to_lowercase();
    (!path.is_empty()).then(|| fit_name(&format!("{host}/{path}")))
}
