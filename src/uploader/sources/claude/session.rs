//! Reads a session's transcript together with those of its sub-agents.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::remainder::{self, Itemised};
use super::transcript::{Lineage, Spawn, Transcript};
use super::{AGENT_META, CALL_RECORD, SESSION_DEPTH, TRANSCRIPT, with_suffix};
use crate::uploader::sources::lines::{self, Output, Tail, names};

/// How deeply nested sub-agents are followed to their parents.
const NESTING: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct Session {
    main: Transcript,
    /// By path below `subagents/`. One whose file is gone stays, since the totals still cover it.
    agents: BTreeMap<String, Transcript>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    agent_type: Option<String>,
    tool_use_id: Option<String>,
}

/// `base` is the path of the session's folder, which is that of its transcript without the extension.
pub fn read(base: &Path, session: &mut Session, output: &mut Output<'_>) -> anyhow::Result<()> {
    let (path, folder) = (with_suffix(base, TRANSCRIPT), base.join("subagents"));
    let name = base.file_name().unwrap_or_default().to_string_lossy();
    if path.exists() {
        follow(&path, &name, &mut session.main, output)?;
    }
    // Listed after the transcript is read, so that no total there covers a file that is missed here.
    let is_read = |file: &str| file.ends_with(TRANSCRIPT) || file.ends_with(CALL_RECORD);
    let select = |file: &str, _: &_| is_read(file).then(|| file.to_owned());
    let mut files = lines::walk(&folder, SESSION_DEPTH - 1, |_| true, select).files;
    files.sort();
    let failures = session.follow_agents(&folder, &files, &name, output);
    if failures.is_empty() {
        let doubt = session.settle(output);
        output.complain(doubt.map(|doubt| {
            format!("titles, side questions and searches in {} are not counted: {doubt}", path.display())
        }));
    }
    failures.into_iter().next().map_or(Ok(()), Err)
}

impl Session {
    fn follow_agents(
        &mut self,
        folder: &Path,
        files: &[String],
        name: &str,
        output: &mut Output<'_>,
    ) -> Vec<anyhow::Error> {
        let mut failures = Vec::new();
        let mut unread: Vec<_> = files.iter().map(|file| (file, meta(&folder.join(file)))).collect();
        // A sub-agent's parent may be another, so those with no known parent go last.
        for round in 1..=NESTING {
            unread.retain(|(file, meta)| {
                let spawn = self.spawn_of(file, meta.as_ref());
                if spawn.is_none() && round < NESTING {
                    return true;
                }
                let last_tokens = spawn.and_then(|spawn| spawn.last_tokens);
                let lineage =
                    Lineage { directory: self.main.directory.clone(), ..lineage(spawn, meta.as_ref()) };
                let agent = self.agents.entry((*file).clone()).or_default();
                // What it inherits came to light late, so its requests are sent again.
                if agent.lineage != lineage {
                    *agent = Transcript::new(lineage);
                }
                failures.extend(follow(&folder.join(file), name, agent, output).err());
                last_tokens.into_iter().for_each(|tokens| agent.finish_with(tokens));
                agent.flush(output);
                false
            });
        }
        failures
    }

    fn spawn_of(&self, file: &str, meta: Option<&Meta>) -> Option<&Spawn> {
        let agent_id = file.strip_suffix(TRANSCRIPT)?.rsplit_once("agent-")?.1;
        let call_id = meta.and_then(|meta| meta.tool_use_id.as_ref());
        self.spawns()
            .find(|spawn| Some(&spawn.call_id) == call_id || spawn.agent_id.as_deref() == Some(agent_id))
    }

    fn spawns(&self) -> impl Iterator<Item = &Spawn> {
        self.transcripts().flat_map(|transcript| &transcript.spawns)
    }

    fn transcripts(&self) -> impl Iterator<Item = &Transcript> {
        std::iter::once(&self.main).chain(self.agents.values())
    }

    fn settle(&mut self, output: &mut Output<'_>) -> Option<&'static str> {
        if self.main.totals.is_empty() {
            return None;
        }
        let mut totals = std::mem::take(&mut self.main.totals);
        let itemised = Itemised {
            runs: self.transcripts().flat_map(|transcript| &transcript.runs).collect(),
            gaps: self.gaps(),
            copied_through: self.main.copied_through,
            provider: self.main.provider(),
        };
        let doubt = remainder::settle(&mut totals, &itemised, &self.main.place(), output);
        self.main.totals = totals;
        doubt
    }

    /// When requests were made that the totals hold but these files do not. Their files may have been
    /// counted and then cleaned up, or may yet arrive.
    fn gaps(&self) -> Vec<i64> {
        let unfinished = self.spawns().filter(|spawn| {
            let is_whole = |agent: &Transcript| agent.agent_id == spawn.agent_id && !agent.unfinished;
            spawn.agent_id.is_some() && !self.agents.values().any(is_whole)
        });
        let records = self.agents.values().filter(|agent| agent.is_housekeeping());
        let recorded = records.map(|record| record.runs.len()).sum();
        let unrecorded = self.main.compactions.iter().copied().skip(recorded);
        unfinished.filter_map(|spawn| spawn.own_at).chain(unrecorded).collect()
    }
}

fn follow(
    path: &Path,
    name: &str,
    transcript: &mut Transcript,
    output: &mut Output<'_>,
) -> anyhow::Result<()> {
    let tail = Tail::open(path, transcript.position)?;
    if tail.is_at_start() {
        *transcript = Transcript::new(std::mem::take(&mut transcript.lineage));
    }
    transcript.position = tail.read(|line| transcript.take(line, name, output))?;
    transcript.flush(output);
    output.complain(transcript.position.complaint(path));
    Ok(())
}

fn meta(transcript: &Path) -> Option<Meta> {
    serde_json::from_slice(&std::fs::read(with_suffix(&transcript.with_extension(""), AGENT_META)).ok()?).ok()
}

fn lineage(spawn: Option<&Spawn>, meta: Option<&Meta>) -> Lineage {
    let lineage = spawn.map(|spawn| spawn.lineage.clone()).unwrap_or_default();
    let agent = meta.and_then(|meta| names::name(meta.agent_type.as_deref()?));
    let runs_skill = spawn.is_none() && meta.is_some_and(|meta| meta.tool_use_id.is_none());
    Lineage { agent: agent.map(Into::into).or(lineage.agent), runs_skill, ..lineage }
}
