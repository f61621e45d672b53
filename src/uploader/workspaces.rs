//! Which usage goes to which server, and which goes nowhere.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de};
use url::Url;

use super::folders::{read_if_present, write_private};
use super::logins::server_url;
use super::project::{Place, remote_name, resolve};

/// Stands for sessions outside any project, in a list of projects.
pub const NO_PROJECT: &str = "(none)";

/// The content of `workspaces.toml`. An unknown key is an error: a typo must not undo an exclusion.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workspaces {
    #[serde(deserialize_with = "since")]
    since: Option<Timestamp>,
    workspace: Vec<Workspace>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Workspace {
    directories: Vec<PathBuf>,
    projects: Vec<String>,
    #[serde(deserialize_with = "server")]
    server: Option<Url>,
    exclude: bool,
    #[serde(deserialize_with = "since")]
    since: Option<Timestamp>,
}

fn server<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    server_url(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}

/// An instant, or a date in this machine's zone, with or without quotes.
fn since<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        toml::Value::Datetime(time) => time.to_string(),
        _ => String::new(),
    };
    let local = || {
        let time: jiff::civil::DateTime = text.trim().parse().ok()?;
        jiff::tz::TimeZone::system().to_timestamp(time).ok()
    };
    let since = text.trim().parse().ok().or_else(local);
    since.map(Some).ok_or_else(|| de::Error::custom("expected a date as year-month-day, such as 2026-03-09"))
}

impl Workspaces {
    pub fn load(path: &Path, home: &Path) -> anyhow::Result<Self> {
        Self::parse(&read_if_present(path)?.unwrap_or_default(), home)
            .with_context(|| format!("nothing is sent until {} is corrected", path.display()))
    }

    fn parse(text: &str, home: &Path) -> anyhow::Result<Self> {
        let mut parsed: Self = toml::from_str(text)?;
        for (index, workspace) in parsed.workspace.iter_mut().enumerate() {
            workspace.prepare(home).with_context(|| format!("workspace {}", index + 1))?;
        }
        Ok(parsed)
    }

    pub fn servers(&self) -> impl Iterator<Item = &Url> {
        self.workspace.iter().filter_map(|workspace| workspace.server.as_ref())
    }

    pub fn names(&self, server: &Url) -> bool {
        self.servers().any(|named| named == server)
    }

    /// The most specific workspace that holds `place`. Between unrelated ones, an exclusion wins.
    fn of(&self, place: &Place) -> Option<&Workspace> {
        let project = place.project.as_deref().unwrap_or(NO_PROJECT);
        let segments = format!("{}/", project.to_lowercase());
        let mut claims: Vec<(&Path, &Workspace)> = Vec::new();
        let mut by_name = Vec::new();
        for workspace in &self.workspace {
            let holding = |folder: &&PathBuf| place.paths().any(|path| path.starts_with(folder));
            claims.extend(workspace.directories.iter().filter(holding).map(|folder| (&**folder, workspace)));
            // People leave out the host, and an exclusion had better match too much.
            let is_within = |name: &str| {
                workspace.exclude && name.contains('/') && segments.contains(&format!("/{name}/"))
            };
            let names = workspace.projects.iter().filter(|name| covers(name, project) || is_within(name));
            by_name.extend(names.map(|name| (Path::new(name), workspace)));
        }
        let mut winners = innermost(&by_name).chain(innermost(&claims)).peekable();
        let first = winners.peek().copied();
        winners.find(|workspace| workspace.exclude).or(first)
    }
}

/// Adds an exclusion to the file's end, which leaves what the person wrote there as it is.
pub fn exclude(path: &Path, home: &Path, projects: &[&str], directories: &[&Path]) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Exclusion<'a> {
        projects: &'a [&'a str],
        directories: &'a [&'a Path],
        exclude: bool,
    }
    let entry = toml::to_string(&Exclusion { projects, directories, exclude: true })?;
    let text = format!("{}\n[[workspace]]\n{entry}", read_if_present(path)?.unwrap_or_default());
    Workspaces::parse(&text, home)
        .with_context(|| format!("cannot add an exclusion to {}", path.display()))?;
    // Through any link, as a file kept with the person's dotfiles would be.
    write_private(&resolve(path), text.trim_start().as_bytes())
}

/// The claims that have no other claim beneath them.
fn innermost<'a>(claims: &[(&Path, &'a Workspace)]) -> impl Iterator<Item = &'a Workspace> {
    let is_outer = |outer: &Path| claims.iter().any(|(inner, _)| *inner != outer && inner.starts_with(outer));
    claims.iter().filter(move |(path, _)| !is_outer(path)).map(|(_, workspace)| *workspace)
}

impl Workspace {
    fn prepare(&mut self, home: &Path) -> anyhow::Result<()> {
        ensure!(
            !self.directories.is_empty() || !self.projects.is_empty(),
            "it has neither `directories` nor `projects`"
        );
        ensure!(
            !self.exclude || (self.server.is_none() && self.since.is_none()),
            "`exclude` cannot go with `server` or `since`"
        );
        let expand = |path: &Path| path.strip_prefix("~").map_or(path.into(), |rest| home.join(rest));
        for typed in std::mem::take(&mut self.directories) {
            let directory = expand(Path::new(typed.to_string_lossy().trim()));
            ensure!(directory.is_absolute(), "`{}` must be a full path or start with ~/", typed.display());
            ensure!(
                directory.exists() || !typed.to_string_lossy().contains('*'),
                "`{}` is a pattern: name the folder itself, which covers everything under it",
                typed.display()
            );
            // The spaces may be part of its name after all.
            self.directories.extend([resolve(&directory), directory, expand(&typed)]);
        }
        self.directories.dedup();
        for project in &mut self.projects {
            ensure!(!project.contains('*'), "`{project}` is a pattern: `host/owner` covers all under it");
            let name = remote_name(project).as_deref().unwrap_or(project).trim().to_lowercase();
            ensure!(
                !name.starts_with("~/") && !Path::new(&name).has_root(),
                "`{project}` is a folder: list it under `directories`"
            );
            let name = name.trim_end_matches('/');
            *project = name.strip_suffix(".git").filter(|_| name.contains('/')).unwrap_or(name).into();
        }
        Ok(())
    }
}

/// Whether `project` is `prefix` or lies under it, by whole segments and in any case.
fn covers(prefix: &str, project: &str) -> bool {
    let mut segments = project.split('/');
    let mut wanted = prefix.trim_end_matches('/').split('/');
    wanted.all(|one| segments.next().is_some_and(|other| one.to_lowercase() == other.to_lowercase()))
}

/// What one server may be sent.
#[derive(Debug, Serialize)]
pub struct Rules<'a> {
    pub workspaces: &'a Workspaces,
    /// `None` previews what any server could be sent.
    pub server: Option<&'a Url>,
    /// The organisation's projects, where it has listed them.
    pub remotes: &'a [String],
}

impl Rules<'_> {
    /// The time from which usage in `place` goes to this server, or `None` if none does.
    pub fn admit(&self, place: &Place) -> Option<Timestamp> {
        let workspace = self.workspaces.of(place).filter(|_| !place.imported);
        let since = workspace.and_then(|workspace| workspace.since).or(self.workspaces.since);
        let ours = match (self.server, workspace.and_then(|workspace| workspace.server.as_ref())) {
            (Some(server), Some(named)) => server == named,
            (Some(server), None) => !self.workspaces.names(server),
            (None, _) => true,
        };
        let listed = |project: &String| self.remotes.iter().any(|remote| covers(remote, project));
        let wanted = self.remotes.is_empty() || place.project.as_ref().is_some_and(listed);
        let excluded = workspace.is_some_and(|workspace| workspace.exclude);
        (place.imported || (ours && wanted && !excluded)).then(|| since.unwrap_or(Timestamp::MIN))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const HOME: &str = "/nowhere/dev";

    fn admitted(text: &str, server: &str, remotes: &[String], place: &Place) -> Option<Timestamp> {
        let workspaces = Workspaces::parse(text, Path::new(HOME)).unwrap();
        Rules { workspaces: &workspaces, server: Some(&server_url(server).unwrap()), remotes }.admit(place)
    }

    fn place(folder: &str) -> Place {
        Place::locate(Path::new(HOME), Some(&Path::new(HOME).join(folder)), None)
    }

    #[test]
    fn the_innermost_workspace_decides_and_a_named_server_gets_nothing_else() {
        let text = r#"
            [[workspace]]
            directories = ["~/acme"]
            server = "https://acme.example.com"
            [[workspace]]
            directories = ["~/acme/side", "~/personal"]
            exclude = true
            [[workspace]]
            directories = ["~/personal/client"]
        "#;
        let goes_to = |place: &Place| {
            let servers = ["acme.example.com", "other.example.com"].into_iter();
            Vec::from_iter(servers.filter(|server| admitted(text, server, &[], place).is_some())).join(" ")
        };
        for (folder, server) in [
            ("acme/shop", "acme.example.com"),
            ("acme/side/blog", ""),
            ("acme-old", "other.example.com"),
            ("personal", ""),
            ("personal/client/site", "other.example.com"),
        ] {
            assert_eq!(goes_to(&place(folder)), server, "{folder}");
        }
        let worktree = Place { checkout: Some(Path::new(HOME).join("personal/blog")), ..place("acme/tree") };
        assert_eq!(goes_to(&worktree), "");
    }

    #[test]
    fn an_organisations_list_matches_whole_segments_in_any_case() {
        let remotes = ["example.com/acme".to_owned()];
        let sent = |project: Option<&str>| {
            let place = Place { project: project.map(Into::into), ..Place::default() };
            admitted("", "example.com", &remotes, &place).is_some()
        };
        assert!(sent(Some("example.com/Acme/shop")));
        assert!(!sent(Some("example.com/acme-rivals/shop")) && !sent(Some("shop")) && !sent(None));
    }

    #[test]
    fn an_exclusion_covers_what_lies_under_it_in_any_case_with_or_without_the_host() {
        for (rule, project, is_excluded) in [
            ("Example.com/DEV", "example.com/Dev/blog", true),
            ("DEV/blog", "ssh-alias/Dev/Blog", true),
            ("dev/private", "example.com/dev/private/blog", true),
            ("dev/blog", "example.com/dev/blog-theme", false),
            ("dev/blog", "example.com/webdev/blog", false),
            ("blog", "example.com/dev/blog", false),
        ] {
            let text = format!("[[workspace]]\nprojects = ['{rule}']\nexclude = true");
            let place = Place { project: Some(project.into()), ..Place::default() };
            assert_eq!(
                admitted(&text, "example.com", &[], &place).is_none(),
                is_excluded,
                "{rule}: {project}"
            );
        }
    }

    #[test]
    fn the_file_means_the_same_however_it_was_saved() {
        for text in [
            "since = 2026-03-09T00:00:00Z\n[[workspace]]\nprojects = ['example.com/dev/blog']\nexclude = true",
            "\u{feff}since = \"2026-03-09 01:00+01:00\"\r\n\r\n[[workspace]]\r\n\
             projects = ['git@example.com:Dev/Blog.git']\r\nexclude = true\r\n",
            "since = 2026-03-09T00:00:00Z\n[[workspace]]\nprojects = ['example.com/dev/blog.git/']\nexclude = true",
            "since = 2026-03-09T00:00:00Z\n[[workspace]]\nprojects = ['dev/blog']\nexclude = true",
        ] {
            let blog = Place { project: Some("example.com/dev/blog".into()), ..Place::default() };
            assert_eq!(admitted(text, "example.com", &[], &blog), None);
            assert_eq!(
                admitted(text, "example.com", &[], &place("shop")),
                "2026-03-09T00:00:00Z".parse().ok()
            );
        }
    }

    #[test]
    fn spaces_around_a_directory_do_not_undo_its_exclusion() {
        for (typed, folder) in
            [("~/blog ", "blog"), (" ~/blog", "blog"), ("~/blog/\t", "blog"), ("~/blog ", "blog ")]
        {
            let text = format!("[[workspace]]\ndirectories = ['{typed}']\nexclude = true");
            assert_eq!(admitted(&text, "example.com", &[], &place(folder)), None, "{typed:?}");
        }
    }

    #[test]
    fn a_rule_that_would_quietly_match_nothing_is_refused() {
        for (rule, cause) in [
            ("directories = ['~/personal']\nexlude = true", "exlude"),
            ("directories = ['personal']\nexclude = true", "full path"),
            ("directories = ['~/personal/*']\nexclude = true", "pattern"),
            ("projects = ['example.com/dev/*']\nexclude = true", "pattern"),
            ("projects = ['~/personal']\nexclude = true", "is a folder"),
            ("exclude = true", "neither"),
            ("directories = ['~/work']\nsince = '01/02/2026'", "year-month-day"),
        ] {
            let error = Workspaces::parse(&format!("[[workspace]]\n{rule}"), Path::new(HOME)).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
