//! Finds the folder behind a name in `~/.cursor/projects`, which is its path with dashes for all
//! that is not a letter or digit.

use std::fs;
use std::path::{Path, PathBuf};

/// `None` once the folder is gone. The name itself is never a stand-in: it spells out a path.
pub fn locate(project: &Path) -> Option<String> {
    let trusted = fs::read(project.join(".workspace-trusted")).unwrap_or_default();
    let trusted: serde_json::Value = serde_json::from_slice(&trusted).unwrap_or_default();
    if let Some(path) = trusted["workspacePath"].as_str() {
        return Some(path.into());
    }
    let name = project.file_name()?.to_string_lossy();
    let found = match words(&name).as_slice() {
        [drive, rest @ ..] if cfg!(windows) => descend(format!("{drive}:\\").into(), rest),
        [] => None,
        path => descend("/".into(), path),
    };
    found?.into_os_string().into_string().ok()
}

/// A dash may have been a slash or part of a name, and only the disk can say which.
fn descend(folder: PathBuf, rest: &[&str]) -> Option<PathBuf> {
    if rest.is_empty() {
        return folder.is_dir().then_some(folder);
    }
    let mut names: Vec<_> = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.file_name()).collect();
    names.sort();
    names.iter().find_map(|name| {
        let taken = words(name.to_str()?);
        let rest = rest.strip_prefix(taken.as_slice()).filter(|_| !taken.is_empty())?;
        descend(folder.join(name), rest)
    })
}

fn words(name: &str) -> Vec<&str> {
    name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect()
}
