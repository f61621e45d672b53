//! An agent transcript: JSON Lines, or plain text from older versions.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{turn, workspace};
use crate::protocol::ComponentKind;
use crate::spreadsheet::{DateOrder, Moment};
use crate::uploader::sources::lines::{OpenRequest, Output, Place, Position, Tail, names};

pub const FOLDER: &str = "agent-transcripts";

/// Ordered so that, of two files for one conversation, the greater is the one to read.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Transcript {
    is_json: bool,
    parent_id: Option<String>,
    path: PathBuf,
    project: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    position: Position,
    directory: Option<String>,
    prompts: u32,
    turn: Option<OpenRequest>,
}

enum Event {
    Prompt(Option<Timestamp>),
    Call(ComponentKind, String),
}

impl Transcript {
    /// The transcript at this path below `projects`, if it is one, and its conversation's id.
    pub fn at<'a>(projects: &Path, relative: &'a str) -> Option<(&'a str, Self)> {
        let (project, parent_id, file) = match relative.split('/').collect::<Vec<_>>()[..] {
            [project, FOLDER, file] => (project, None, file),
            [project, FOLDER, id, file] if file.starts_with(id) => (project, None, file),
            [project, FOLDER, parent, "subagents", file] => {
                (project, Some(names::name(parent)?.into()), file)
            }
            _ => return None,
        };
        let (id, extension @ ("jsonl" | "txt")) = file.rsplit_once('.')? else { return None };
        let (path, project) = (projects.join(relative), projects.join(project));
        Some((names::name(id)?, Self { is_json: extension == "jsonl", parent_id, path, project }))
    }

    /// Reads on from `progress`. `known` is what the editor says of this conversation.
    pub fn read(
        &self,
        id: &str,
        known: Option<Place>,
        progress: &mut Progress,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let tail = Tail::open(&self.path, progress.position)?;
        if tail.is_at_start() {
            *progress = Progress { directory: workspace::locate(&self.project), ..Progress::default() };
        }
        // For a prompt that carries no time. Of two times for one row, the ledger keeps the earlier.
        let modified = Timestamp::try_from(self.path.metadata()?.modified()?)?.min(Timestamp::now());
        let mut place = known.unwrap_or(Place { id: id.into(), started_at: modified, ..Place::default() });
        place.parent_id = place.parent_id.or_else(|| self.parent_id.clone());
        place.directory = place.directory.or_else(|| progress.directory.clone());

        progress.position = tail.read(|line| {
            let events = if self.is_json { json_events(line)? } else { Vec::from_iter(text_event(line)) };
            for event in events {
                match event {
                    Event::Prompt(at) => {
                        progress.flush(&mut place, output);
                        progress.prompts += 1;
                        progress.turn = Some(turn(&place, progress.prompts, at.unwrap_or(modified)));
                    }
                    Event::Call(kind, name) => {
                        progress.turn.get_or_insert_with(|| turn(&place, 0, modified)).call("", kind, &name);
                    }
                }
            }
            Ok(())
        })?;
        progress.flush(&mut place, output);
        output.complain(progress.position.complaint(&self.path));
        Ok(())
    }
}

impl Progress {
    fn flush(&mut self, place: &mut Place, output: &mut Output<'_>) {
        if let Some(turn) = &mut self.turn {
            place.started_at = place.started_at.min(turn.at);
            turn.flush(place, output);
        }
    }
}

fn json_events(line: &[u8]) -> Result<Vec<Event>> {
    let line: Value = serde_json::from_slice(line)?;
    let content =
        &line.as_object().context("not an object")?.get("message").unwrap_or(&Value::Null)["content"];
    let blocks = content.as_array().map(Vec::as_slice).unwrap_or_default();
    Ok(match line["role"].as_str() {
        Some("user") => {
            let text = content.as_str().or_else(|| blocks.iter().find_map(|block| block["text"].as_str()));
            Vec::from_iter(text.map(|text| Event::Prompt(time_of_prompt(text))))
        }
        Some("assistant") => blocks.iter().filter(|block| block["type"] == "tool_use").map(call).collect(),
        _ => Vec::new(),
    })
}

fn call(block: &Value) -> Event {
    let tool = block["name"].as_str().unwrap_or(names::UNKNOWN);
    let tool = tool.strip_prefix("functions.").unwrap_or(tool);
    let argument = |name: &str| block["input"][name].as_str();
    let server = |name: &'_ str| (ComponentKind::Mcp, name.strip_prefix("user-").unwrap_or(name).to_owned());
    let named = match tool {
        "CallMcpTool" => argument("server").map(server),
        "CallDynamicTool" => match argument("namespace") {
            Some("cursor") => argument("toolName").map(|name| (ComponentKind::Tool, name.into())),
            namespace => namespace.map(server),
        },
        "Task" | "Subagent" => argument("subagent_type").map(|name| (ComponentKind::Subagent, name.into())),
        _ => None,
    };
    let (kind, name) = named.unwrap_or((ComponentKind::Tool, tool.into()));
    Event::Call(kind, name)
}

/// From `<timestamp>Wednesday, Sep 16, 2026, 3:37 PM (UTC-4)</timestamp>`, ahead of what was typed.
fn time_of_prompt(text: &str) -> Option<Timestamp> {
    let preamble = text.split("<user_query>").next()?;
    let (tag, _) = preamble.split_once("<timestamp>")?.1.split_once("</timestamp>")?;
    Moment::parse(tag, DateOrder::MonthFirst)?.timestamp()
}

fn text_event(line: &[u8]) -> Option<Event> {
    if line == b"user:" {
        return Some(Event::Prompt(None));
    }
    let tool = str::from_utf8(line.strip_prefix(b"[Tool call] ")?).ok()?;
    Some(Event::Call(ComponentKind::Tool, names::name(tool)?.into()))
}
