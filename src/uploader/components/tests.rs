use std::time::{Duration, SystemTime};

use super::*;
use crate::protocol::Scope;
use crate::uploader::sources::testing::Cursors;

struct Home {
    folder: tempfile::TempDir,
    environment: Environment,
    projects: Vec<PathBuf>,
    cursors: Cursors,
}

impl Home {
    /// Its one project is `shop`.
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (environment, projects) = (Environment::at(folder.path()), vec![folder.path().join("shop")]);
        let home = Self { folder, environment, projects, cursors: Cursors::default() };
        files.iter().for_each(|(path, text)| home.write(path, text));
        home
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
    }

    fn discover(&mut self) -> Option<Discovery> {
        let discovery = discover(&self.environment, &self.projects, &self.cursors).unwrap()?;
        self.cursors.apply(discovery.cursors.clone());
        Some(discovery)
    }

    fn definitions(&mut self) -> Vec<Definition> {
        self.discover().unwrap().found.into_iter().map(|found| found.definition).collect()
    }

    fn listed(&mut self) -> Vec<String> {
        let line = |Definition { harness, scope, kind, name, .. }| format!("{harness} {scope} {kind} {name}");
        let mut lines: Vec<_> = self.definitions().into_iter().map(line).collect();
        lines.sort();
        lines
    }

    /// Moves every time into the past, where fingerprints are trusted, and scans.
    #[cfg(unix)]
    fn settle(&mut self) {
        for entry in walkdir::WalkDir::new(self.folder.path()) {
            let file = std::fs::File::open(entry.unwrap().path()).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
        }
        self.discover();
    }
}

#[test]
fn opencode_components_are_named_as_opencode_names_them() {
    let mut home = Home::with(&[
        (".config/opencode/agents/team/digger.md", "x"),
        (".config/opencode/agent/file.md", "---\nname: declared\n---\nx"),
        (".config/opencode/agents/prose.md", "---\nname: /srv/secret\n---\nx"),
        (".config/opencode/agents/._prose.md", "x"),
        (".config/opencode/modes/focus.md", "x"),
        (".config/opencode/command/ops/audit.md", "x"),
        (".config/opencode/skills/deep/folder/SKILL.md", "---\nname: release\n---\nx"),
        (".config/opencode/skills/deep/folder/notes.md", "x"),
        (".config/opencode/plugins/notify.ts", "x"),
        (
            ".config/opencode/tool/math.ts",
            "export default tool({})\nexport const add = tool({})\nexport const PI = 3",
        ),
        (
            ".config/opencode/opencode.jsonc",
            r#"{ // Mine
                "agent": {"inline": {}, "plan": {"disable": true}}, "command": {"hello": {"template": "x"}},
                "mcp": {"team.notes": {"type": "local"}, "servers": {"second": {}}, "timeout": {"startup": 1}},
                "plugin": ["@acme/guard@1", ["./lint.js", {}]], "skills": {"paths": ["~/more"]}, }"#,
        ),
        ("more/tidy/SKILL.md", "x"),
        ("shop/.opencode/agents/reviewer.md", "x"),
        ("shop/.opencode/opencode/agents/too-deep.md", "x"),
        ("shop/opencode.json", r#"{"mcp": {"orders": {}}}"#),
    ]);
    assert_eq!(
        home.listed(),
        [
            "opencode project mcp orders",
            "opencode project subagent reviewer",
            "opencode user command hello",
            "opencode user command ops/audit",
            "opencode user mcp second",
            "opencode user mcp team.notes",
            "opencode user plugin @acme/guard",
            "opencode user plugin lint",
            "opencode user plugin notify",
            "opencode user skill release",
            "opencode user skill tidy",
            "opencode user subagent declared",
            "opencode user subagent focus",
            "opencode user subagent inline",
            "opencode user subagent prose",
            "opencode user subagent team/digger",
            "opencode user tool math",
            "opencode user tool math_add",
        ]
    );
}

#[test]
fn each_other_harness_has_its_own_roots() {
    let servers = r#"{"mcpServers": {"notes": {}}}"#;
    let mut home = Home::with(&[
        (".claude/agents/team/scout.md", "x"),
        (".claude/commands/ops/ship.md", "x"),
        (".claude/skills/style/SKILL.md", "x"),
        (".claude/settings.json", r#"{"enabledPlugins": {"lint@acme": true, "off@acme": false}}"#),
        (".codex/agents/file.toml", "name = 'scout'"),
        (".codex/prompts/standup.md", "x"),
        (".codex/config.toml", "[mcp_servers.notes]\ncommand = 'x'"),
        (".agents/skills/shared/SKILL.md", "x"),
        (".copilot/mcp-config.json", servers),
        (".cursor/commands/plan.md", "x"),
        ("shop/.mcp.json", servers),
        ("shop/.github/agents/checker.agent.md", "x"),
        ("shop/.github/agents/README.md", "x"),
    ]);
    let project = |name: &str| serde_json::json!({"mcpServers": {name: {}}});
    let projects = serde_json::json!({home.path("shop").to_str().unwrap(): project("mine"), "/other": project("unasked")});
    home.write(".claude.json", serde_json::json!({"projects": projects}).to_string());
    assert_eq!(
        home.listed(),
        [
            "claude project mcp mine",
            "claude project mcp notes",
            "claude user command ops:ship",
            "claude user plugin lint@acme",
            "claude user skill style",
            "claude user subagent scout",
            "codex user command standup",
            "codex user mcp notes",
            "codex user skill shared",
            "codex user subagent scout",
            "copilot project subagent checker",
            "copilot user mcp notes",
            "cursor user command plan",
        ]
    );
}

#[test]
fn the_plural_folder_wins_and_a_name_is_one_definition() {
    let mut home = Home::with(&[
        (".config/opencode/agent/twice.md", "---\nmodel: singular\n---\n"),
        (".config/opencode/agents/twice.md", "---\nmodel: plural\n---\n"),
        (".config/opencode/opencode.json", r#"{"agent": {"twice": {"model": "inline"}}}"#),
    ]);
    let models: Vec<_> = home.definitions().into_iter().map(|definition| definition.model.unwrap()).collect();
    assert_eq!(models, ["plural"]);
}

#[test]
fn opencode_has_one_config_home() {
    let folders = [".config/opencode", "xdg/opencode", "file", "dir"];
    for (variables, expected) in [
        (&[][..], 0),
        (&[("XDG_CONFIG_HOME", "xdg")], 1),
        (&[("OPENCODE_CONFIG", "file/custom.json"), ("XDG_CONFIG_HOME", "xdg")], 2),
        (&[("OPENCODE_CONFIG", "file/missing.json")], 0),
        (&[("OPENCODE_CONFIG", "file/agents")], 0),
        (&[("OPENCODE_CONFIG", "file/custom.json"), ("OPENCODE_CONFIG_DIR", "dir")], 3),
    ] {
        let mut home = Home::with(&[("file/custom.json", "{}")]);
        folders
            .iter()
            .enumerate()
            .for_each(|(index, folder)| home.write(&format!("{folder}/agents/{index}.md"), "x"));
        home.discover();
        for (variable, path) in variables {
            home.environment = home.environment.clone().with(variable, home.path(path));
        }
        home.write(".claude/agents/.keep", "");
        assert_eq!(home.listed(), [format!("opencode user subagent {expected}")], "{variables:?}");
    }
    // Tests run in the package's folder, where this file exists.
    let bare = Environment::at("/nowhere").with("OPENCODE_CONFIG", "Cargo.toml");
    assert_eq!(layout(Harness::Opencode, &bare).home, Path::new("/nowhere/.config/opencode"));
}

#[test]
fn a_project_is_scanned_up_to_its_repository_and_the_home_folder_is_none() {
    let mut home = Home::with(&[
        (".git/HEAD", ""),
        (".claude/agents/mine.md", "x"),
        ("shop/.git/HEAD", ""),
        ("shop/.claude/agents/top.md", "x"),
        ("loose/.claude/agents/above.md", "x"),
    ]);
    home.projects = ["", "shop/a", "shop/b", "loose/inner"].map(|path| home.path(path)).into();
    let found = home.discover().unwrap().found;
    let found: Vec<_> =
        found.iter().map(|it| (&*it.definition.name, it.definition.scope, it.directory.clone())).collect();
    assert_eq!(found, [("mine", Scope::User, None), ("top", Scope::Project, Some(home.path("shop")))]);
}

#[test]
fn front_matter_means_the_same_however_it_was_typed_or_saved() {
    let clean = "---\nname: scout\ndescription: Looks: around\nmodel: acme/m\n---\nBody\n\ntext\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("\n{clean}\n\n"),
        clean.replace("---\n", "--- \n"),
        clean.replace("scout", "'scout'").replace("acme/m", "\"acme/m\" # cheap"),
        clean.replace("name: scout", "# Who\nname:\tscout  # me\n"),
        clean.replace("model: acme/m", "model: >-\n  acme/m\noptions:\n  name: other\n  model: other"),
    ];
    let definitions = |bytes: &[u8]| {
        let mut home = Home::with(&[]);
        home.write(".config/opencode/agents/file.md", bytes);
        home.definitions()
    };
    let expected = definitions(clean.as_bytes());
    assert_eq!((&*expected[0].name, expected[0].model.as_deref()), ("scout", Some("acme/m")));
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(definitions(&bytes), expected, "{}", String::from_utf8_lossy(&bytes));
    }
    assert_ne!(definitions(clean.replace("text", "edit").as_bytes())[0].hash, expected[0].hash);
}

#[test]
fn nothing_that_is_sent_depends_on_a_secret() {
    let definitions = |secret: &str| {
        let settings = serde_json::json!({
            "mcp": {"notes": {"environment": {"TOKEN": secret}}},
            "agent": {"inline": {"prompt": "x", "options": {"apiKey": secret}}},
            "plugin": [[format!("git+https://{secret}@example.com/acme/lint.git"), {"key": secret}]],
        });
        Home::with(&[
            (".config/opencode/opencode.json", &settings.to_string()),
            (".config/opencode/plugins/notify.js", &format!("const key = '{secret}'")),
            (".claude/agents/a.md", &format!("---\nmcpServers:\n  - notes:\n      env: {secret}\n---\nx")),
            (".codex/agents/b.toml", &format!("name = 'b'\n[mcp_servers.notes.env]\nTOKEN = '{secret}'")),
        ])
        .definitions()
    };
    assert_eq!(definitions("one").len(), 6);
    assert_eq!(definitions("one"), definitions("other"));
}

#[test]
#[cfg(unix)]
fn broken_files_and_links_cost_only_themselves() {
    let mut home = Home::with(&[
        (".claude/agents/unclosed.md", "---\nname: other\n"),
        (".claude/settings.json", "{\"enabledPlugins\": "),
        (".claude.json", &"[".repeat(100_000)),
        (".codex/agents/bad.toml", "name = "),
        (".codex/prompts", "a file, not a folder"),
        ("dotfiles/linked.md", "x"),
    ]);
    home.write(".claude/agents/binary.md", [0xc3, 0x28, 0]);
    for (link, target) in [("loop", ".claude/agents"), ("gone.md", "nowhere"), ("dotfiles", "dotfiles")] {
        std::os::unix::fs::symlink(home.path(target), home.path(".claude/agents").join(link)).unwrap();
    }
    assert_eq!(
        home.listed(),
        ["binary", "linked", "unclosed"].map(|name| format!("claude user subagent {name}"))
    );
}

#[test]
#[cfg(unix)]
fn only_the_place_that_changed_is_scanned_again() {
    let mut home = Home::with(&[(".config/opencode/agents/team/a.md", "x"), ("shop/README.md", "x")]);
    home.settle();
    home.write("shop/main.rs", "x");
    home.write(".config/opencode/bun.lock", "x");
    assert!(home.discover().is_none());

    for (path, text, count) in [
        (".config/opencode/agents/team/a.md", Some("y"), 1),
        (".config/opencode/agents/team/b.md", Some("x"), 2),
        (".config/opencode/opencode.json", Some(r#"{"mcp": {"notes": {}}}"#), 3),
        ("shop/.claude/skills/new/SKILL.md", Some("x"), 4),
        (".config/opencode/agents/team/a.md", None, 3),
    ] {
        match text {
            Some(text) => home.write(path, text),
            None => std::fs::remove_file(home.path(path)).unwrap(),
        }
        let discovery = home.discover().unwrap();
        assert_eq!((discovery.found.len(), discovery.cursors.len()), (count, 1), "{path}");
        home.settle();
        assert!(home.discover().is_none());
    }
    home.projects.clear();
    assert_eq!(home.definitions().len(), 2);
}
