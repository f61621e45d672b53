//! Codex has no tool for skills. The person names one, or the model reads its file with the shell.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::uploader::sources::lines::{names, needle};

const READERS: [&str; 7] = ["cat", "sed", "head", "nl", "bat", "type", "Get-Content"];

pub fn is_mentioned(text: &[u8]) -> bool {
    needle!("SKILL.md").find(text).is_some()
}

/// The skills that a command reads, in order. It is a string, a list of words, or a call's encoded arguments.
pub fn read_by(command: Option<&RawValue>) -> Vec<String> {
    let command = command.map(RawValue::get).filter(|json| is_mentioned(json.as_bytes()));
    let script = command.and_then(|json| serde_json::from_str(json).ok()).map(script).unwrap_or_default();
    let mut skills = Vec::new();
    for skill in script.match_indices("SKILL.md").filter_map(|(end, _)| read_at_end(&script[..end])) {
        if !skills.iter().any(|known| known == skill) {
            skills.push(skill.to_owned());
        }
    }
    skills
}

fn script(command: Value) -> String {
    match command {
        Value::String(text) => match serde_json::from_str(&text) {
            Ok(Value::Object(mut arguments)) => arguments
                .remove("cmd")
                .or_else(|| arguments.remove("command"))
                .map(script)
                .unwrap_or_default(),
            _ => text,
        },
        Value::Array(words) => Vec::from_iter(words.iter().filter_map(Value::as_str)).join(" "),
        _ => String::new(),
    }
}

/// For a script up to the name of a skill's file.
fn read_at_end(script: &str) -> Option<&str> {
    let step = script.rsplit([';', '&', '|', '\n']).next()?;
    let is_reader = |word: &str| word.rsplit('/').next().is_some_and(|program| READERS.contains(&program));
    let reads =
        step.split([' ', '"', '\'']).any(is_reader) && !step.contains('>') && !step.contains("sed -i");
    let mut folders =
        step.strip_suffix(['/', '\\'])?.rsplit(['/', '\\', ' ', '"', '\'']).filter(|name| !name.is_empty());
    let skill = names::name(folders.next()?)?;
    (reads && folders.take(2).any(|folder| folder == "skills")).then_some(skill)
}

/// The name in the message that Codex adds when the person writes `$name`.
pub fn typed(content: Option<&RawValue>) -> Option<&str> {
    Some(content?.get().split_once(r#""<skill>\n<name>"#)?.1.split_once('<')?.0)
}
