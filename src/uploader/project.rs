//! Names the project that a folder belongs to, without running git.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::protocol::limits::fit_name;

/// Where a session ran. Only `project` ever leaves the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        let text = String::from_utf8_lossy(&text);
        // Not an INI parser: git takes the first of several URLs, and an alias may hold any shell code.
        let (mut section, mut urls) = (String::new(), Vec::new());
        for line in text.lines().map(str::trim) {
            if let Some(header) = line.strip_prefix('[') {
                section = header.split(']').next()?.to_lowercase();
            } else if let Some((key, url)) = line.split_once('=')
                && key.trim().eq_ignore_ascii_case("url")
                && section.starts_with("remote ")
            {
                urls.push((section.clone(), url));
            }
        }
        let (_, url) =
            urls.into_iter().min_by_key(|(section, _)| (section != "remote \"origin\"", section.clone()))?;
        remote_name(url.split_whitespace().next()?.trim_matches('"'))
    }
}

/// `host/owner/repo`, or `None` for a remote that is a local path.
pub fn remote_name(remote: &str) -> Option<String> {
    let remote = remote.trim();
    // Not left to the URL parser: an unescaped password may hold any of its delimiters.
    let after_credentials = |address: &str| address.rsplit('@').next().map(str::to_owned);
    let url = match remote.split_once("://") {
        Some((scheme, _)) if scheme.to_lowercase().ends_with("file") => return None,
        Some((_, address)) => format!("https://{}", after_credentials(address)?),
        None => {
            let (host, path) = remote.split_once(':')?;
            // A drive letter, a path with a colon in it, or a helper's command line.
            if host.len() < 2 || host.contains(['/', '\\']) || path.starts_with(':') {
                return None;
            }
            format!("ssh://{}", after_credentials(remote)?.replacen(':', "/", 1))
        }
    };
    let url = Url::parse(&url).ok()?;
    let path = url.path().trim_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path).trim_end_matches('/');
    let host = url.host_str()?.to_lowercase();
    (!path.is_empty()).then(|| fit_name(&format!("{host}/{path}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_gives_one_name_without_credentials() {
        for remote in [
            "https://example.com/acme/shop",
            "https://Example.COM:8443/acme/shop.git/",
            "https://dev:secret@example.com/acme/shop.git",
            "https://dev:1/se#c?r@et@example.com/acme/shop.git",
            "https://example.com/acme/shop.git?token=secret",
            "ssh://git@example.com:2222/acme/shop.git",
            "git://example.com/acme/shop",
            "git@example.com:acme/shop.git",
            "example.com:/acme/shop.git\n",
        ] {
            assert_eq!(remote_name(remote).as_deref(), Some("example.com/acme/shop"), "{remote}");
        }
    }

    #[test]
    fn a_remote_that_is_a_path_gives_no_name() {
        for remote in [
            "/srv/git/shop.git",
            "../shop",
            "/srv/a:b/shop",
            "/srv/dev@work:old/shop",
            "file:///srv/git/shop",
            "FILE://host/srv/shop",
            r"C:\git\shop",
            "C:/git/shop",
            "ext::ssh -i key host shop",
            "gcrypt::file:///srv/git/shop",
            "",
        ] {
            assert_eq!(remote_name(remote), None, "{remote}");
        }
    }

    #[test]
    fn a_folder_is_named_after_its_repository_or_itself() {
        let home = tempfile::tempdir().unwrap();
        let origin = |name| {
            format!(
                "[core]\r\n\tbare\r\n[remote \"fork\"]\r\n\turl = git@example.com:dev/other\r\n\
                 [remote \"origin\"]\r\n\tURL = \"https://dev:a#b;c@example.com/acme/{name}.git\" # main\r\n"
            )
        };
        for (path, text) in [
            (".git/config", origin("dotfiles")),
            ("shop/.git/config", origin("shop")),
            ("mirrored/.git/config", origin("mirrored") + "\turl = git@example.org:dev/mirror\n"),
            (
                "aliased/.git/config",
                origin("aliased") + "[alias]\n\tx = \"!f() { \\\n\t[ -n x \\\n\t]; }; f\"\n",
            ),
            ("shop/.git/worktrees/fix/commondir", "../..\n".into()),
            ("trees/fix/.git", "gitdir: ../../shop/.git/worktrees/fix\n".into()),
            ("trees/pruned/.git", "gitdir: ../../shop/.git/worktrees/pruned\n".into()),
            ("shop/.git/modules/theme/config", origin("theme")),
            ("shop/theme/.git", "gitdir: ../.git/modules/theme\n".into()),
            ("notes/.git/config", "[remote \"origin\"]\nurl = /srv/mirror".into()),
            ("notes/.git/worktrees/draft/commondir", "../..".into()),
            ("trees/draft/.git", "gitdir: ../../notes/.git/worktrees/draft".into()),
        ] {
            let path = home.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        for (folder, project) in [
            ("shop", Some("example.com/acme/shop")),
            ("mirrored", Some("example.com/acme/mirrored")),
            ("aliased", Some("example.com/acme/aliased")),
            ("shop/src/deleted", Some("example.com/acme/shop")),
            ("trees/fix", Some("example.com/acme/shop")),
            ("trees/pruned", Some("example.com/acme/shop")),
            ("shop/theme", Some("example.com/acme/theme")),
            ("notes/2026", Some("notes")),
            ("trees/draft", Some("notes")),
            ("gone/away", Some("away")),
            ("", None),
            ("/", None),
            ("/Users/someone", None),
        ] {
            let place = Place::locate(home.path(), Some(&home.path().join(folder)), None);
            assert_eq!(place.project.as_deref(), project, "{folder}");
        }
        let copied = Place::locate(home.path(), Some(Path::new(r"C:\Users\someone\tollbook-shop")), None);
        assert_eq!(copied.project.as_deref(), Some("tollbook-shop"));
    }
}
