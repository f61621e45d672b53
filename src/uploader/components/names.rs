//! Keeps paths and prose out of the names that leave the machine.

use crate::protocol::limits::fit_name;

/// Whether `text` reads as the name of a component, rather than as a path or a sentence.
pub fn is_name(text: &str) -> bool {
    (1..=100).contains(&text.len())
        && !is_path(text)
        && !text.contains(|character: char| character.is_control() || character == '\\')
        && (1..=5).contains(&text.split_whitespace().count())
}

/// A model's id. Local servers use the path of the weights as one, of which the file's name is kept.
pub fn model_name(id: &str) -> String {
    fit_name(if is_path(id) { id.rsplit(['/', '\\']).next().unwrap_or_default() } else { id })
}

/// A model's id from a definition, unless it is still to be filled in from a variable or a file.
pub fn configured_model(id: &str) -> Option<String> {
    Some(model_name(id)).filter(|name| !id.contains('{') && is_name(name))
}

/// An npm package without its version, or the last telling part of a path or URL.
pub fn plugin_name(specifier: &str) -> Option<&str> {
    let specifier = specifier.split(['?', '#']).next()?;
    let package =
        specifier.match_indices('@').find(|(at, _)| *at > 0).map_or(specifier, |(at, _)| &specifier[..at]);
    if !is_path(package) {
        return Some(package);
    }
    // What precedes a URL's path can hold credentials.
    let path =
        specifier.split_once("://").map_or(Some(specifier), |(_, rest)| Some(rest.split_once('/')?.1))?;
    path.rsplit(['/', '\\'])
        .filter_map(|segment| segment.split(['.', '@']).next())
        .find(|stem| !["", "index", "dist", "src"].contains(stem))
}

fn is_path(text: &str) -> bool {
    text.starts_with(['/', '\\', '~']) || ["./", ".\\", ":/", ":\\"].iter().any(|sign| text.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_sentences_are_not_names() {
        for name in ["scout", "team/digger", "team.notes", "ops:audit", "Code Reviewer (fast)", "révision"] {
            assert!(is_name(name), "{name}");
        }
        for text in
            ["", " ", "/etc/x", "~/x", "../x", "C:\\x", "https://x", "a\nb", "fix the bug in the billing run"]
        {
            assert!(!is_name(text), "{text}");
        }
    }

    #[test]
    fn models_and_plugins_lose_their_paths_and_credentials() {
        assert_eq!(model_name("/srv/dev/models/coder.gguf"), "coder.gguf");
        assert_eq!(model_name("acme/coder-1:8b"), "acme/coder-1:8b");
        assert_eq!(configured_model("{file:~/model}"), None);
        for (specifier, name) in [
            ("notify@1.2.0", Some("notify")),
            ("@acme/notify@latest", Some("@acme/notify")),
            ("notify@git+https://token@example.com/acme/x.git", Some("notify")),
            ("git+https://dev:secret@example.com/acme/notify.git#main", Some("notify")),
            ("https://secret@example.com", None),
            ("file:///srv/dev/notify/dist/index.js", Some("notify")),
            ("./plugins/notify.ts", Some("notify")),
        ] {
            assert_eq!(plugin_name(specifier), name, "{specifier}");
        }
    }
}
