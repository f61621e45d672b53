//! Reads the definitions under any harness's roots. A file that cannot be read costs only itself.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use super::Found;
use super::document::Document;
use super::layouts::{Content, Files, Format, Layout, Listing, Naming, Root, Section};
use super::names::{configured_model, is_name, plugin_name};
use super::stamps::Stamps;
use crate::protocol::{ComponentKind, Definition, Harness, Scope};
use crate::uploader::environment::Environment;

const FILE_BYTES: u64 = 16 << 20;

/// What one harness has in one place. Where a name recurs, the first wins.
#[derive(Default)]
pub struct Scan {
    pub components: Vec<Component>,
    pub aliases: Vec<Alias>,
}

pub struct Component {
    pub found: Found,
    /// The text that a command or skill expands to.
    pub template: String,
}

/// A model that a provider's settings offer under another name than its own.
pub struct Alias {
    pub provider: String,
    pub alias: String,
    pub model: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Inventory,
    Attribution,
}

pub struct Scanner<'a> {
    pub environment: &'a Environment,
    pub harness: Harness,
    pub purpose: Purpose,
    pub stamps: &'a mut Stamps,
    pub scan: Scan,
}

impl Scanner<'_> {
    /// Scans the user's roots, or those from a working directory up to the top of its repository.
    pub fn run(mut self, layout: &Layout, directory: Option<&Path>) -> Scan {
        match directory {
            None => layout.user.iter().for_each(|root| self.root(layout, root, None)),
            Some(directory) => {
                for folder in project_folders(self.environment, directory) {
                    if self.stamps.watch_presence(folder) {
                        layout.project.iter().for_each(|root| self.root(layout, root, Some(folder)));
                    }
                }
            }
        }
        self.scan
    }

    fn root(&mut self, layout: &Layout, root: &Root, project: Option<&Path>) {
        let path = project.map_or_else(|| root.path.clone(), |project| project.join(&root.path));
        let listed = |stamps: &mut Stamps| match root.listing {
            Listing::Always => stamps.watch_presence(&path),
            Listing::WhenSetUp => stamps.watch_presence(&path) && stamps.watch_presence(&layout.home),
            Listing::Never => false,
        };
        if !(if self.purpose == Purpose::Inventory { listed(self.stamps) } else { path.exists() }) {
            return;
        }
        let below = |name: &str| if name.is_empty() { path.clone() } else { path.join(name) };
        for content in root.contents {
            match content {
                Content::Files(folder, files) => self.files(&below(folder), files, project),
                Content::Settings(file, sections) => {
                    let file = below(file);
                    if let Some(settings) = self.read(&file).and_then(|text| parse_table(&file, &text)) {
                        self.sections(&settings, sections, project);
                    }
                }
            }
        }
    }

    fn files(&mut self, folder: &Path, files: &Files, project: Option<&Path>) {
        if self.stamps.watch(folder).is_none() {
            return;
        }
        let walk = WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(files.depth);
        let walk = walk.sort_by_file_name().into_iter();
        for entry in
            walk.filter_entry(|entry| !["node_modules", ".git"].iter().any(|name| entry.file_name() == *name))
        {
            match entry {
                Ok(entry) if !entry.file_type().is_dir() => {
                    _ = self.file(folder, entry.path(), files, project)
                }
                Ok(entry) if entry.depth() < files.depth => _ = self.stamps.watch(entry.path()),
                Ok(_) => {}
                // A link that leads nowhere today may lead somewhere tomorrow.
                Err(error) => _ = error.path().map(|path| self.stamps.watch_presence(path)),
            }
        }
    }

    fn file(&mut self, folder: &Path, path: &Path, files: &Files, project: Option<&Path>) -> Option<()> {
        let file_name = path.file_name()?.to_str()?;
        let stem = files.endings.iter().find_map(|ending| file_name.strip_suffix(ending))?;
        let names = match files.naming {
            Naming::Folder if stem.is_empty() => vec![path.parent()?.file_name()?.to_str()?.to_owned()],
            // Copying to a foreign disk, macOS leaves a `._` twin beside each file.
            _ if stem.is_empty() || stem.starts_with("._") => return None,
            Naming::Folder => return None,
            Naming::File => vec![stem.to_owned()],
            Naming::Path(separator) => {
                let folders = path.parent()?.strip_prefix(folder).ok()?.iter().map(|folder| folder.to_str());
                vec![folders.chain([Some(stem)]).collect::<Option<Vec<_>>>()?.join(separator)]
            }
            Naming::Exports => exported_tools(stem, &self.read(path)?),
        };
        let document = match files.format {
            Format::Markdown => Some(Document::from_markdown(&self.read(path)?)),
            Format::Toml => Some(Document::from_table(&parse_table(path, &self.read(path)?)?)),
            Format::Code => None,
        };
        let declared = document.as_ref().and_then(|document| document.field("name"));
        let declared = declared.filter(|name| files.declared_name && is_name(name));
        for name in &names {
            self.add(files.kind, declared.unwrap_or(name), document.as_ref(), project);
        }
        Some(())
    }

    fn sections(&mut self, settings: &Value, sections: &[Section], project: Option<&Path>) {
        let map = |pointer| settings.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
        let list = |pointer| settings.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        for section in sections {
            match *section {
                Section::Definitions(pointer, kind) => {
                    for (name, value) in
                        map(pointer).filter(|(name, value)| is_definition(pointer, name, value))
                    {
                        let is_prompt = matches!(kind, ComponentKind::Subagent | ComponentKind::Command);
                        self.add(
                            kind,
                            name,
                            is_prompt.then(|| Document::from_table(value)).as_ref(),
                            project,
                        );
                    }
                }
                Section::PluginList(pointer) => {
                    for plugin in list(pointer) {
                        let specifier =
                            [plugin, &plugin[0], &plugin["package"]].into_iter().find_map(Value::as_str);
                        if let Some(name) = specifier.and_then(plugin_name) {
                            self.add(ComponentKind::Plugin, name, None, project);
                        }
                    }
                }
                Section::Folders(pointer, files) => {
                    for folder in list(pointer).filter_map(Value::as_str) {
                        let folder = match folder.strip_prefix("~/") {
                            Some(below) => self.environment.home().join(below),
                            None => project.unwrap_or(Path::new("")).join(folder),
                        };
                        if folder.is_absolute() {
                            self.files(&folder, &files, project);
                        }
                    }
                }
                Section::Projects(pointer, sections) => {
                    for (folder, settings) in map(pointer) {
                        self.sections(settings, sections, Some(Path::new(folder)));
                    }
                }
                Section::Providers(pointer) => {
                    for (provider, settings) in map(pointer) {
                        for (alias, model) in settings["models"].as_object().into_iter().flatten() {
                            if let Some(model) = model["id"].as_str().and_then(configured_model) {
                                self.scan.aliases.push(Alias {
                                    provider: provider.clone(),
                                    alias: alias.clone(),
                                    model,
                                });
                            }
                        }
                    }
                }
            }
        }
    }

    fn add(&mut self, kind: ComponentKind, name: &str, document: Option<&Document>, project: Option<&Path>) {
        if !is_name(name) || document.is_some_and(Document::is_disabled) {
            return;
        }
        let is_same = |Component { found, .. }: &Component| {
            found.definition.kind == kind
                && found.definition.name == name
                && found.directory.as_deref() == project
        };
        if self.scan.components.iter().any(is_same) {
            return;
        }
        let definition = Definition {
            kind,
            name: name.into(),
            harness: self.harness,
            scope: if project.is_some() { Scope::Project } else { Scope::User },
            project: None,
            model: document.and_then(|document| document.field("model")).and_then(configured_model),
            hash: document.filter(|_| self.purpose == Purpose::Inventory).map(Document::hash),
        };
        let expands = matches!(kind, ComponentKind::Command | ComponentKind::Skill);
        let template = document.filter(|_| expands && self.purpose == Purpose::Attribution);
        self.scan.components.push(Component {
            found: Found { definition, directory: project.map(PathBuf::from) },
            template: template.map(|document| document.body.clone()).unwrap_or_default(),
        });
    }

    fn read(&mut self, path: &Path) -> Option<String> {
        self.stamps.watch(path).filter(|metadata| metadata.is_file() && metadata.len() <= FILE_BYTES)?;
        let mut bytes = Vec::new();
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        decoder.strip_bom(true).build(File::open(path).ok()?).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
    }
}

/// From a working directory up to the top of its repository. What is in the home folder is the user's.
pub fn project_folders<'a>(environment: &Environment, directory: &'a Path) -> Vec<&'a Path> {
    let mut folders: Vec<_> = directory
        .ancestors()
        .take_while(|folder| folder.is_absolute() && *folder != environment.home())
        .collect();
    let top = folders.iter().position(|folder| folder.join(".git").exists());
    folders.truncate(top.unwrap_or(0) + 1);
    folders
}

fn parse_table(path: &Path, text: &str) -> Option<Value> {
    if path.extension().is_some_and(|extension| extension == "toml") {
        toml::from_str(text).ok()
    } else {
        jsonc_parser::parse_to_serde_value(text, &Default::default()).ok()
    }
}

/// OpenCode 2 keeps its servers, and their `timeout`, where OpenCode 1 keeps one server per key.
fn is_definition(pointer: &str, name: &str, value: &Value) -> bool {
    let is_group = pointer == "/mcp" && ["servers", "timeout"].contains(&name) && !value["type"].is_string();
    !is_group && (value.is_object() || *value == true)
}

fn exported_tools(file: &str, code: &str) -> Vec<String> {
    let named = code.lines().filter_map(|line| {
        let (name, value) = line.strip_prefix("export const ")?.split_once('=')?;
        let name = name.split(':').next()?.trim();
        value.trim_start().starts_with("tool(").then(|| format!("{file}_{name}"))
    });
    let has_default = code.lines().any(|line| line.starts_with("export default"));
    has_default.then(|| file.to_owned()).into_iter().chain(named).collect()
}
