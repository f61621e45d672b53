//! What OpenCode's configuration says about names that its database leaves out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::protocol::{ComponentKind, Harness};
use crate::uploader::components::{Scan, loaded_by};
use crate::uploader::environment::Environment;

/// A template with less fixed text than this would also match prompts that were simply typed.
const LEAST_FIXED_BYTES: usize = 12;
/// Sessions are read newest first, so few working directories are in use at a time.
const CACHED_DIRECTORIES: usize = 32;

/// Reads the configuration when it is first needed.
pub struct Settings<'a> {
    environment: &'a Environment,
    user: Option<Loaded>,
    projects: HashMap<PathBuf, Loaded>,
}

/// The configuration in force in one working directory: the project's, then the user's.
pub struct InForce<'a>(Vec<&'a Loaded>);

struct Loaded {
    scan: Scan,
    templates: Vec<Template>,
    /// Each MCP server's name, after the prefix of its tools.
    servers: Vec<(String, String)>,
}

impl<'a> Settings<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        Self { environment, user: None, projects: HashMap::new() }
    }

    pub fn in_force(&mut self, directory: Option<&Path>) -> InForce<'_> {
        let load = |directory| Loaded::new(loaded_by(Harness::Opencode, self.environment, directory));
        if self.projects.len() > CACHED_DIRECTORIES {
            self.projects.clear();
        }
        let project =
            directory.map(|folder| &*self.projects.entry(folder.into()).or_insert_with(|| load(directory)));
        InForce(project.into_iter().chain([&*self.user.get_or_insert_with(|| load(None))]).collect())
    }
}

impl Loaded {
    fn new(mut scan: Scan) -> Self {
        let (mut templates, mut servers) = (Vec::new(), Vec::new());
        for component in &mut scan.components {
            let (kind, name) = (component.found.definition.kind, &component.found.definition.name);
            templates.extend(Template::new(kind, name, &std::mem::take(&mut component.template)));
            if kind == ComponentKind::Mcp {
                servers
                    .push((name.replace(|character| !is_tool_character(character), "_") + "_", name.clone()));
            }
        }
        Self { scan, templates, servers }
    }
}

/// Providers accept no others in a tool's name.
pub fn is_tool_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

impl InForce<'_> {
    pub fn defines(&self, kind: ComponentKind, name: &str) -> bool {
        let mut components = self.0.iter().flat_map(|loaded| &loaded.scan.components);
        components.any(|component| {
            component.found.definition.kind == kind && component.found.definition.name == name
        })
    }

    pub fn model_behind(&self, provider: &str, alias: &str) -> Option<&str> {
        let mut aliases = self.0.iter().flat_map(|loaded| &loaded.scan.aliases);
        let found = aliases.find(|known| known.provider == provider && known.alias == alias)?;
        Some(found.model.as_str()).filter(|model| *model != alias)
    }

    pub fn server_of(&self, tool: &str) -> Option<&str> {
        let servers = self.0.iter().flat_map(|loaded| &loaded.servers);
        let (_, server) =
            servers.filter(|(prefix, _)| tool.starts_with(prefix)).max_by_key(|(prefix, _)| prefix.len())?;
        Some(server.as_str()).filter(|_| !self.defines(ComponentKind::Tool, tool))
    }

    /// The command or skill that expands to `prompt`. Of several, the one that explains most of it.
    pub fn typed(&self, prompt: &str) -> Option<(ComponentKind, &str)> {
        let prompt = prompt.replace("\r\n", "\n");
        let templates = self.0.iter().flat_map(|loaded| &loaded.templates).rev();
        let best = templates
            .filter(|template| template.matches(prompt.trim()))
            .max_by_key(|template| template.fixed_bytes())?;
        Some((best.kind, &best.name))
    }
}

struct Template {
    kind: ComponentKind,
    name: String,
    /// The text around `$ARGUMENTS`, `$1` and `` !`shell` ``, which can stand for anything.
    fixed: Vec<String>,
    /// Without a placeholder for them, arguments follow after a blank line. So does a skill's folder.
    may_have_appendix: bool,
}

impl Template {
    fn new(kind: ComponentKind, name: &str, text: &str) -> Option<Self> {
        let (mut fixed, mut start, mut takes_arguments) = (Vec::new(), 0, false);
        for (index, sign) in text.match_indices(['$', '!']) {
            if let Some(length) = placeholder_length(&text[index..]).filter(|_| index >= start) {
                fixed.push(text[start..index].trim().to_owned());
                start = index + length;
                takes_arguments |= sign == "$";
            }
        }
        fixed.push(text[start..].trim().to_owned());
        let may_have_appendix = !takes_arguments || kind == ComponentKind::Skill;
        Some(Self { kind, name: name.into(), fixed, may_have_appendix })
            .filter(|template| template.fixed_bytes() >= LEAST_FIXED_BYTES)
    }

    fn fixed_bytes(&self) -> usize {
        self.fixed.iter().map(String::len).sum()
    }

    fn matches(&self, prompt: &str) -> bool {
        let mut rest = prompt.strip_prefix(&self.fixed[0]);
        let Some((last, middle)) = self.fixed[1..].split_last() else {
            return rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("\n\n"));
        };
        for piece in middle {
            rest = rest.and_then(|rest| Some(rest.split_once(piece)?.1));
        }
        rest.is_some_and(|rest| {
            rest.ends_with(last) || self.may_have_appendix && rest.contains(&format!("{last}\n\n"))
        })
    }
}

fn placeholder_length(text: &str) -> Option<usize> {
    if text.starts_with("$ARGUMENTS") {
        return Some("$ARGUMENTS".len());
    }
    if let Some(command) = text.strip_prefix("!`") {
        return command.find('`').filter(|length| *length > 0).map(|length| length + "!``".len());
    }
    let digits = text.strip_prefix('$')?.bytes().take_while(u8::is_ascii_digit).count();
    (digits > 0).then_some(digits + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_matches_its_expansions_and_nothing_else() {
        for (template, prompt, expected) in [
            ("Explain this code: $ARGUMENTS", "Explain this code: main.rs", true),
            ("Explain this code: $ARGUMENTS", "Explain this code:", true),
            ("Explain this code: $ARGUMENTS", "Please Explain this code: x", false),
            ("Move $1 into the folder $2 now", "Move a into the folder b c now", true),
            ("Move $1 into the folder $2 now", "Move a into the folder b now\n\nor not", false),
            ("$ARGUMENTS\n\nAnswer in French", "why?\n\nAnswer in French", true),
            ("Review this:\n!`git diff $1`\nBe brief!", "Review this:\n+x\n\nBe brief!\n\nplease", true),
            ("Run all the tests", "Run all the tests\n\nquickly", true),
            ("Run all the tests", "Run all the tests again", false),
            ("Fix $ARGUMENTS", "Fix the bug", false),
            ("$ARGUMENTS", "anything", false),
        ] {
            let matches =
                Template::new(ComponentKind::Command, "c", template).is_some_and(|it| it.matches(prompt));
            assert_eq!(matches, expected, "{template:?} on {prompt:?}");
        }
    }
}
