//! Where each harness keeps its definitions.

use std::path::{Path, PathBuf};

use crate::protocol::ComponentKind::{self, Command, Mcp, Plugin, Skill, Subagent, Tool};
use crate::protocol::Harness;
use crate::uploader::environment::Environment;

pub struct Layout {
    /// The harness's own configuration folder.
    pub home: PathBuf,
    /// Where two define the same name, the first wins.
    pub user: Vec<Root>,
    /// Relative to a project's folder.
    pub project: Vec<Root>,
}

pub struct Root {
    pub path: PathBuf,
    pub contents: &'static [Content],
    pub listing: Listing,
}

/// Whether the inventory lists a root's definitions under this harness.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Always,
    /// Several harnesses share the root, so it counts for those that are set up on this machine.
    WhenSetUp,
    /// The harness loads it too, but it is only read to put names to usage.
    Never,
}

pub enum Content {
    /// A folder with a file per definition. The empty path is the root itself.
    Files(&'static str, Files),
    /// A JSON or TOML file. The empty path is the root itself.
    Settings(&'static str, &'static [Section]),
}

#[derive(Clone, Copy)]
pub struct Files {
    pub kind: ComponentKind,
    pub format: Format,
    /// How the files' names end.
    pub endings: &'static [&'static str],
    pub depth: usize,
    pub naming: Naming,
    /// A `name` in the file comes before `naming`.
    pub declared_name: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Markdown,
    Toml,
    Code,
}

#[derive(Clone, Copy)]
pub enum Naming {
    /// The path below the folder, joined with this.
    Path(&'static str),
    File,
    Folder,
    /// The file's name for its default export, and `file_export` for each other.
    Exports,
}

/// A part of a settings file, by JSON pointer.
pub enum Section {
    /// A map from name to definition.
    Definitions(&'static str, ComponentKind),
    /// A list of package names, paths and URLs.
    PluginList(&'static str),
    /// A list of further folders to scan.
    Folders(&'static str, Files),
    /// A map from a project's folder to its settings.
    Projects(&'static str, &'static [Section]),
    /// A map from provider to its `models`.
    Providers(&'static str),
}

pub fn layout(harness: Harness, environment: &Environment) -> Layout {
    use Listing::{Always, Never, WhenSetUp};

    let root = |path: &Path, contents, listing| Root { path: path.into(), contents, listing };
    let at_home = |path, contents, listing| root(&environment.home().join(path), contents, listing);
    let in_project = |path, contents, listing| root(Path::new(path), contents, listing);
    let (home, user, project);
    match harness {
        Harness::Opencode => {
            let (file, default) = (opencode_file(environment), opencode_default_home(environment));
            let beside_file = file.as_deref().and_then(Path::parent).map(PathBuf::from);
            home = environment.path("OPENCODE_CONFIG_DIR").or(beside_file).unwrap_or(default.clone());
            let file = file.map(|file| {
                root(&file, OPENCODE_FILE, if file.parent() == Some(&home) { Always } else { Never })
            });
            let default = (default != home).then(|| root(&default, OPENCODE, Never));
            let others = [
                at_home(".opencode", OPENCODE, Never),
                at_home(".agents", NESTED_SKILLS, WhenSetUp),
                at_home(".claude", NESTED_SKILLS, Never),
            ];
            user = [root(&home, OPENCODE, Always)]
                .into_iter()
                .chain(file)
                .chain(default)
                .chain(others)
                .collect();
            project = vec![
                in_project(".opencode", OPENCODE, Always),
                in_project("opencode.jsonc", OPENCODE_FILE, Always),
                in_project("opencode.json", OPENCODE_FILE, Always),
                in_project(".agents", NESTED_SKILLS, WhenSetUp),
                in_project(".claude", NESTED_SKILLS, Never),
            ];
        }
        Harness::Claude => {
            home = environment.folder("CLAUDE_CONFIG_DIR", ".claude");
            let state = environment.folder("CLAUDE_CONFIG_DIR", "").join(".claude.json");
            user = vec![root(&home, CLAUDE, Always), root(&state, CLAUDE_STATE, Always)];
            project = vec![in_project(".claude", CLAUDE, Always), in_project(".mcp.json", MCP_FILE, Always)];
        }
        Harness::Codex => {
            home = environment.folder("CODEX_HOME", ".codex");
            user = vec![root(&home, CODEX, Always), at_home(".agents", NESTED_SKILLS, WhenSetUp)];
            project =
                vec![in_project(".codex", CODEX, Always), in_project(".agents", NESTED_SKILLS, WhenSetUp)];
        }
        Harness::Copilot => {
            home = environment.folder("COPILOT_HOME", ".copilot");
            user = vec![root(&home, COPILOT, Always)];
            project = vec![in_project(".github", COPILOT, Always)];
        }
        Harness::Cursor => {
            home = environment.home().join(".cursor");
            user = vec![root(&home, CURSOR, Always)];
            project = vec![in_project(".cursor", CURSOR, Always)];
        }
    }
    Layout { home, user, project }
}

/// A bare file name would be looked up in whatever folder the uploader happens to run in.
fn opencode_file(environment: &Environment) -> Option<PathBuf> {
    let has_folder = |file: &PathBuf| file.parent().is_some_and(|folder| folder != Path::new(""));
    environment.path("OPENCODE_CONFIG").filter(|file| has_folder(file) && file.is_file())
}

fn opencode_default_home(environment: &Environment) -> PathBuf {
    let usual = environment.folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let roaming = cfg!(windows) && environment.path("XDG_CONFIG_HOME").is_none() && !usual.is_dir();
    environment.path("APPDATA").filter(|_| roaming).map_or(usual, |folder| folder.join("opencode"))
}

const NESTED: usize = 8;

const AGENTS: Files = Files {
    kind: Subagent,
    format: Format::Markdown,
    endings: &[".md"],
    depth: NESTED,
    naming: Naming::File,
    declared_name: true,
};
const COMMANDS: Files = Files { kind: Command, declared_name: false, ..AGENTS };
const SKILLS: Files = Files { kind: Skill, endings: &["SKILL.md"], naming: Naming::Folder, ..AGENTS };
const FLAT_SKILLS: Files = Files { depth: 2, ..SKILLS };
const MCP_SERVERS: &[Section] = &[Section::Definitions("/mcpServers", Mcp)];

const NESTED_SKILLS: &[Content] = &[Content::Files("skills", SKILLS)];
const MCP_FILE: &[Content] = &[Content::Settings("", MCP_SERVERS)];

const OPENCODE_AGENTS: Files = Files { naming: Naming::Path("/"), ..AGENTS };
const OPENCODE_COMMANDS: Files = Files { kind: Command, ..OPENCODE_AGENTS };
const OPENCODE_MODES: Files = Files { depth: 1, ..AGENTS };
const OPENCODE_PLUGINS: Files =
    Files { kind: Plugin, format: Format::Code, endings: &[".ts", ".js"], depth: 1, ..COMMANDS };
const OPENCODE_TOOLS: Files = Files { kind: Tool, naming: Naming::Exports, ..OPENCODE_PLUGINS };
// The plural keys and `mcp.servers` are OpenCode 2's.
const OPENCODE_SETTINGS: &[Section] = &[
    Section::Definitions("/agents", Subagent),
    Section::Definitions("/agent", Subagent),
    Section::Definitions("/mode", Subagent),
    Section::Definitions("/commands", Command),
    Section::Definitions("/command", Command),
    Section::Definitions("/mcp/servers", Mcp),
    Section::Definitions("/mcp", Mcp),
    Section::PluginList("/plugins"),
    Section::PluginList("/plugin"),
    Section::Folders("/skills/paths", SKILLS),
    Section::Providers("/provider"),
];
const OPENCODE_FILE: &[Content] = &[Content::Settings("", OPENCODE_SETTINGS)];
const OPENCODE: &[Content] = &[
    Content::Files("agents", OPENCODE_AGENTS),
    Content::Files("agent", OPENCODE_AGENTS),
    Content::Files("modes", OPENCODE_MODES),
    Content::Files("mode", OPENCODE_MODES),
    Content::Files("commands", OPENCODE_COMMANDS),
    Content::Files("command", OPENCODE_COMMANDS),
    Content::Files("skills", SKILLS),
    Content::Files("skill", SKILLS),
    Content::Files("plugins", OPENCODE_PLUGINS),
    Content::Files("plugin", OPENCODE_PLUGINS),
    Content::Files("tools", OPENCODE_TOOLS),
    Content::Files("tool", OPENCODE_TOOLS),
    Content::Settings("opencode.jsonc", OPENCODE_SETTINGS),
    Content::Settings("opencode.json", OPENCODE_SETTINGS),
    Content::Settings("config.json", OPENCODE_SETTINGS),
];

const CLAUDE: &[Content] = &[
    Content::Files("agents", AGENTS),
    Content::Files("commands", Files { naming: Naming::Path(":"), ..COMMANDS }),
    Content::Files("skills", Files { declared_name: false, ..FLAT_SKILLS }),
    Content::Settings("settings.json", &[Section::Definitions("/enabledPlugins", Plugin)]),
];
const CLAUDE_STATE: &[Content] = &[Content::Settings(
    "",
    &[Section::Definitions("/mcpServers", Mcp), Section::Projects("/projects", MCP_SERVERS)],
)];

const CODEX: &[Content] = &[
    Content::Files("agents", Files { format: Format::Toml, endings: &[".toml"], ..AGENTS }),
    Content::Files("prompts", Files { depth: 1, ..COMMANDS }),
    Content::Files("skills", FLAT_SKILLS),
    Content::Settings("config.toml", &[Section::Definitions("/mcp_servers", Mcp)]),
];

const COPILOT: &[Content] = &[
    Content::Files("agents", Files { endings: &[".agent.md"], depth: 1, ..AGENTS }),
    Content::Files("skills", FLAT_SKILLS),
    Content::Settings("mcp-config.json", MCP_SERVERS),
];

const CURSOR: &[Content] = &[
    Content::Files("agents", Files { depth: 1, ..AGENTS }),
    Content::Files("commands", Files { depth: 1, ..COMMANDS }),
    Content::Files("skills", FLAT_SKILLS),
    Content::Settings("mcp.json", MCP_SERVERS),
];
