//! The many spellings of one model's id, reduced to one.

/// Whoever hosts these sets their price, so their maker's price says nothing about another host's.
const OPEN_WEIGHTS: [&str; 10] =
    ["deepseek", "gemma", "glm-", "gpt-oss", "kimi", "llama", "minimax", "mixtral", "qwen", "stral"];
/// Each has one maker, so an id that starts with one means the same model behind any prefix.
const FAMILIES: [&str; 5] = ["claude-", "composer-", "gemini-", "gpt-", "grok-"];
/// Cursor appends these to a model's id. They change how long it thinks, not its rates.
const EFFORTS: [&str; 8] =
    ["-thinking", "-none", "-minimal", "-low", "-medium", "-extra-high", "-high", "-xhigh"];

/// A recorded model id, taken apart. Every part is in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelId {
    /// All of it, less the options that do not change the price.
    pub full: String,
    /// Bedrock's prefix, such as `us.anthropic.`, or empty.
    pub region: String,
    /// Without any prefix, but with its date.
    pub snapshot: String,
    /// Without its date either, and in its maker's spelling.
    pub name: String,
}

impl ModelId {
    pub fn parse(provider: &str, recorded: &str) -> Self {
        let mut full = recorded.trim().to_lowercase();
        for (option, spelling) in [("[1m]", ""), ("[fast=false]", ""), ("[fast=true]", "-fast")] {
            full = full.replace(option, spelling);
        }
        if provider.eq_ignore_ascii_case("cursor") {
            full = without_effort(&full);
        }
        let last_segment = full.rsplit('/').next().unwrap_or_default();
        let (region, snapshot) = split_region(last_segment);
        let name = respell(without_date(snapshot));
        Self { region: region.into(), snapshot: snapshot.into(), name, full }
    }

    /// Its name, followed by its date if it has one.
    pub fn dated_name(&self) -> String {
        format!("{}{}", self.name, &self.snapshot[without_date(&self.snapshot).len()..])
    }

    pub fn has_prefix(&self) -> bool {
        self.full.contains('/') || !self.region.is_empty()
    }

    pub fn has_open_weights(&self) -> bool {
        OPEN_WEIGHTS.iter().any(|family| self.name.contains(family))
    }

    pub fn has_known_family(&self) -> bool {
        FAMILIES.iter().any(|family| self.name.starts_with(family))
    }

    /// Whether it stands for different models at different times.
    pub fn floats(&self) -> bool {
        self.name == "auto" || self.name.ends_with("-latest")
    }
}

fn without_effort(label: &str) -> String {
    if !FAMILIES.iter().any(|family| label.starts_with(family)) {
        return label.into();
    }
    let (mut id, speed) = label.strip_suffix("-fast").map_or((label, ""), |id| (id, "-fast"));
    // `gpt-5.1-codex-max` is a model of its own.
    let max = label.starts_with("claude-").then_some(&"-max");
    while let Some(shorter) = EFFORTS.iter().chain(max).find_map(|effort| id.strip_suffix(effort)) {
        id = shorter;
    }
    format!("{id}{speed}")
}

/// Splits `us.anthropic.claude-opus-4-6-v1:0` into `us.anthropic.` and `claude-opus-4-6`.
fn split_region(id: &str) -> (&str, &str) {
    let first_digit = id.find(|character: char| character.is_ascii_digit()).unwrap_or(id.len());
    let Some(dot) = id[..first_digit].rfind('.') else { return ("", id) };
    let (region, model) = id.split_at(dot + 1);
    let is_version = |version: &str| has_shape(version, "9:9") || version == "1";
    let model =
        model.rsplit_once("-v").filter(|(_, version)| is_version(version)).map_or(model, |split| split.0);
    (region, model)
}

fn without_date(id: &str) -> &str {
    let dated = ["-20999999", "@20999999", "-2099-99-99", "@default", "-latest"].iter().find_map(|shape| {
        let (model, suffix) = id.split_at_checked(id.len().checked_sub(shape.len())?)?;
        has_shape(suffix, shape).then_some(model)
    });
    // With no version in it, `-latest` is not a date but a moving alias.
    let is_versioned = |model: &&str| model.contains(|character: char| character.is_ascii_digit());
    dated.filter(|model| is_versioned(model) || !id.ends_with("-latest")).unwrap_or(id)
}

/// Whether `text` is `shape`, in which a 9 is any digit.
fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(found, wanted): (u8, u8)| found == wanted || (wanted == b'9' && found.is_ascii_digit());
    text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
}

fn respell(id: &str) -> String {
    let words: Vec<&str> = id.split('-').collect();
    match words[..] {
        ["claude", ..] => respell_claude(id).unwrap_or_else(|| id.into()),
        ["gpt", major, minor, ..] if has_shape(major, "9") && has_shape(minor, "9") => {
            id.replacen(&format!("{major}-{minor}"), &format!("{major}.{minor}"), 1)
        }
        _ => id.into(),
    }
}

/// `claude-4.5-sonnet` and `claude-sonnet-4.5` are `claude-sonnet-4-5`. Before 4, the version comes first.
fn respell_claude(id: &str) -> Option<String> {
    let (mut family, mut version, mut rest) = (None, Vec::new(), Vec::new());
    for word in id.split(['-', '.']).skip(1) {
        match word.parse::<u8>() {
            Ok(number) if rest.is_empty() && version.len() < 2 => version.push(number),
            _ if family.is_none() => family = Some(word),
            // Copilot's spelling of `[1m]`.
            _ if word == "1m" => {}
            _ => rest.push(word),
        }
    }
    let (family, major) = (family?, *version.first().filter(|major| **major >= 3)?);
    let minor =
        version.get(1).filter(|minor| **minor > 0).map(|minor| format!("-{minor}")).unwrap_or_default();
    let name = match major {
        3 => format!("claude-3{minor}-{family}"),
        _ => format!("claude-{family}-{major}{minor}"),
    };
    Some(rest.iter().fold(name, |name, word| name + "-" + word))
}
