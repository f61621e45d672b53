//! Cursor. Its files show conversations and tool calls but no dependable token counts, so each turn
//! is a row without tokens. Tokens come only from the usage export.

mod editor;
mod export;
#[cfg(test)]
mod tests;
mod transcript;
mod workspace;

use std::path::{Path, PathBuf};

pub use export::{ExportOptions, read_export};
use jiff::Timestamp;

use self::transcript::{Progress, Transcript};
use super::lines::{self, Listing, OpenRequest, Output, Place, names};
use super::{Memory, Root, Sink, Source, request_id};
use crate::protocol::{Harness, Request};
use crate::uploader::environment::Environment;

const PROVIDER: &str = "cursor";

pub struct Cursor;

/// One conversation, which the editor's database, a transcript or both may hold.
struct Conversation {
    id: String,
    transcript: Option<Transcript>,
    is_in_editor: bool,
}

impl Source for Cursor {
    fn roots(&self, environment: &Environment) -> Vec<Root> {
        vec![
            Root { folder: projects_folder(environment), recursive: true },
            Root { folder: editor::folder(environment), recursive: false },
        ]
    }

    fn reads(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.strip_suffix("-wal").unwrap_or(&name) == editor::DATABASE
            || path.iter().any(|part| part == transcript::FOLDER)
    }

    fn read(&self, environment: &Environment, memory: &dyn Memory, sink: &dyn Sink) -> anyhow::Result<()> {
        let database = editor::folder(environment).join(editor::DATABASE);
        let listing = list(&projects_folder(environment), &database);
        lines::read_changed(Harness::Cursor, &listing, memory, sink, |conversation, progress, output| {
            read_conversation(conversation, &database, progress, output)
        })
    }
}

fn projects_folder(environment: &Environment) -> PathBuf {
    environment.folder("CURSOR_DATA_DIR", ".cursor").join("projects")
}

fn list(projects: &Path, database: &Path) -> Listing<Conversation> {
    let mut listing = Listing::default();
    let new = |id: &str| Conversation { id: id.into(), transcript: None, is_in_editor: false };
    let enter = |folder: &str| folder.split('/').nth(1).is_none_or(|name| name == transcript::FOLDER);
    let walked = lines::walk(projects, 4, enter, |relative, entry| {
        Transcript::at(projects, relative).map(|(id, found)| (id.to_owned(), lines::stamp(entry), found))
    });
    for (id, stamp, found) in walked.files {
        let held = &mut listing.add(id.clone(), stamp, || new(&id)).transcript;
        *held = held.take().max(Some(found));
    }
    listing.unlisted = walked.unlisted;
    let listed =
        editor::list(database, |id, stamp| listing.add(id.into(), stamp, || new(id)).is_in_editor = true);
    if let Err(error) = listed {
        let database = database.display();
        listing.unlisted.push((database.to_string(), format!("cannot read {database}: {error:#}")));
    }
    listing
}

/// The editor knows best where and when a conversation began; only a transcript lists its tools.
fn read_conversation(
    conversation: &Conversation,
    database: &Path,
    progress: &mut Progress,
    output: &mut Output<'_>,
) -> anyhow::Result<()> {
    let id = &conversation.id;
    let record = conversation.is_in_editor.then(|| editor::load(database, id)).transpose();
    let known = record.as_ref().ok().and_then(Option::as_ref);
    let place = known.map(|record| record.place(id));
    match (&conversation.transcript, known.zip(place.as_ref())) {
        (Some(transcript), _) => transcript.read(id, place, progress, output)?,
        (None, Some((record, place))) => {
            for (at, number) in record.prompt_times().zip(1..) {
                turn(place, number, at).flush(place, output);
            }
        }
        (None, None) => {}
    }
    record.map(drop)
}

/// The row for a conversation's `number`th prompt, with the same id from either record of it.
fn turn(place: &Place, number: u32, at: Timestamp) -> OpenRequest {
    OpenRequest::from(Request {
        id: request_id(Harness::Cursor, &[&place.id, &number]),
        at,
        provider: PROVIDER.into(),
        model: names::UNKNOWN.into(),
        model_unknown: true,
        // A sub-agent's prompts are not a person's.
        prompts: (number > 0 && place.parent_id.is_none()).into(),
        ..Request::default()
    })
}
