//! Lets short names through, and nothing that could be a path or prose.

use crate::protocol::limits::fit_name;

const NAME_BYTES: usize = 128;
pub const UNKNOWN: &str = "unknown";

/// The name of a component or provider. Models make some up, so anything else is refused.
pub fn name(text: &str) -> Option<&str> {
    let allowed = |character: char| character.is_alphanumeric() || "-_.:@".contains(character);
    (!text.is_empty() && text.len() <= NAME_BYTES && text.chars().all(allowed)).then_some(text)
}

/// A model's id. A local server may give the path of its weights, of which the file name is kept.
pub fn model(text: &str) -> Option<String> {
    let is_path = text.starts_with(['/', '~', '.']) || text.contains('\\') || text.get(1..3) == Some(":/");
    let id = if is_path { text.rsplit(['/', '\\']).next()? } else { text };
    Some(fit_name(id)).filter(|id| !id.is_empty())
}

/// `HEAD` is what a detached checkout, or no checkout, reports.
pub fn branch(text: &str) -> Option<String> {
    (!text.is_empty() && text != "HEAD").then(|| fit_name(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_prose_are_never_names() {
        for text in ["", "/home/dev/x", "src/main.rs", "C:\\x", "fix the bug", "a\nb", &"x".repeat(200)] {
            assert_eq!(name(text), None);
        }
        assert_eq!(name("plugin:release-notes"), Some("plugin:release-notes"));
        let ids = ["/home/dev/m.gguf", "C:\\models\\m.gguf", "C:/models/m.gguf", "gw/m"].map(model);
        assert_eq!(ids.map(Option::unwrap), ["m.gguf", "m.gguf", "m.gguf", "gw/m"]);
    }
}
