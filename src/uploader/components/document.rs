//! One definition's fields, from Markdown with front matter or from a table of settings.

use std::collections::BTreeMap;

use serde_json::Value;
use sha2::{Digest, Sha256};

/// The fields that tell versions apart. Any other may hold a secret (an MCP server's token, a hook, a
/// provider's options), and a hash over it would let someone confirm a guess.
const HASHED_FIELDS: [&str; 12] = [
    "agent",
    "allowed-tools",
    "description",
    "disallowedTools",
    "mode",
    "model",
    "model_reasoning_effort",
    "permission",
    "steps",
    "subtask",
    "temperature",
    "tools",
];

/// Where a table of settings keeps what a Markdown file has as its body.
const BODY_FIELDS: [&str; 4] = ["prompt", "system", "template", "developer_instructions"];

#[derive(Default)]
pub struct Document {
    fields: BTreeMap<String, String>,
    pub body: String,
}

impl Document {
    /// Reads front matter line by line, as the harnesses do when it is not quite YAML.
    pub fn from_markdown(text: &str) -> Self {
        let mut lines = text.trim_start().lines();
        let is_fence = |line: &str| line.trim_end() == "---";
        if !(lines.next().is_some_and(is_fence) && lines.clone().any(is_fence)) {
            return Self { fields: BTreeMap::new(), body: text.trim().into() };
        }
        let mut fields: Vec<(String, String)> = Vec::new();
        for line in lines.by_ref().take_while(|line| !is_fence(line)) {
            let field = line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '-']));
            match (field, fields.last_mut()) {
                _ if line.trim().is_empty() || line.trim_start().starts_with('#') => {}
                (Some((key, value)), _) => fields.push((scalar(key).into(), value.trim().into())),
                (None, Some((_, value))) => value.extend(["\n", line.trim()]),
                (None, None) => {}
            }
        }
        let fields = fields.into_iter().map(|(key, value)| (key, scalar(&value).into())).collect();
        Self { fields, body: lines.collect::<Vec<_>>().join("\n").trim().into() }
    }

    pub fn from_table(table: &Value) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let fields = table.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)));
        let body = BODY_FIELDS.iter().find_map(|key| table[key].as_str()).unwrap_or_default();
        Self { fields: fields.collect(), body: body.trim().into() }
    }

    pub fn field(&self, key: &str) -> Option<&str> {
        self.fields.get(key).map(String::as_str)
    }

    pub fn is_disabled(&self) -> bool {
        ["disable", "disabled"].iter().any(|key| self.field(key) == Some("true"))
    }

    pub fn hash(&self) -> String {
        let mut hasher = Sha256::new_with_prefix(&self.body);
        for key in HASHED_FIELDS {
            hasher.update(format!("\0{}", self.field(key).unwrap_or_default()));
        }
        hex::encode(&hasher.finalize()[..8])
    }
}

/// A YAML value without its quotes, block marker or trailing comment.
fn scalar(value: &str) -> &str {
    let value = match value.split_once('\n') {
        Some((">" | ">-" | "|" | "|-", block)) => block,
        _ => value,
    };
    let value = value.trim();
    let quoted = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.rsplit_once(*quote));
    quoted.or_else(|| value.split_once(" #")).map_or(value, |(text, _)| text.trim())
}
