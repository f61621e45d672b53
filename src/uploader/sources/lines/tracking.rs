//! Reads the logs that changed, side by side, and keeps each one's state between reads.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::ensure;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::output::Notes;
use super::{Listing, Output, digest};
use crate::protocol::Harness;
use crate::uploader::sources::{Memory, Reading, Sink, threads_for};

// Stamps are kept apart from states, so that finding nothing changed reads few bytes.
const STAMP: &str = "log/stamp/";
const STATE: &str = "log/state/";
const RECALLED: &str = "log/recalled/";
pub(super) const NOTE: &str = "log/note/";

pub(super) const READING_REQUESTS: usize = 250;
/// How long a chain of logs that wait for each other's notes is followed in one read.
const ROUNDS: usize = 8;

struct Job<'a, F> {
    key: &'a str,
    stamp: u64,
    files: &'a F,
    state: Option<Vec<u8>>,
    recalled: Vec<(String, u64)>,
}

/// Calls `read` for each log of `listing` that changed, with the state that it left last time.
/// A log that `read` fails on is reported as a skip and tried again next time. What could not even be
/// listed is an error, once the rest has been read.
pub fn read_changed<F: Sync, S: Default + Serialize + DeserializeOwned>(
    harness: Harness,
    listing: &Listing<F>,
    memory: &dyn Memory,
    sink: &dyn Sink,
    read: impl Fn(&F, &mut S, &mut Output<'_>) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    let jobs = changed(listing, memory, sink)?;
    if !jobs.is_empty() {
        run_rounds(harness, listing, jobs, memory, sink, read)?;
    }
    let reasons: Vec<_> = listing.unlisted.iter().map(|(_, reason)| reason.as_str()).collect();
    ensure!(reasons.is_empty(), reasons.join("; "));
    Ok(())
}

/// Runs `jobs`, and then reads again each log for which another has since left a note.
fn run_rounds<'a, F: Sync, S: Default + Serialize + DeserializeOwned>(
    harness: Harness,
    listing: &'a Listing<F>,
    mut jobs: Vec<Job<'a, F>>,
    memory: &dyn Memory,
    sink: &dyn Sink,
    read: impl Fn(&F, &mut S, &mut Output<'_>) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    let (mut notes, mut recalled) = (HashMap::new(), HashMap::<String, Vec<(String, u64)>>::new());
    memory.scan(NOTE, &mut |key, note| _ = notes.insert(key[NOTE.len()..].to_owned(), note.to_vec()))?;
    memory.scan(RECALLED, &mut |key, value| {
        recalled.insert(key[RECALLED.len()..].into(), postcard::from_bytes(value).unwrap_or_default());
    })?;
    for job in &mut jobs {
        job.recalled = recalled.remove(job.key).unwrap_or_default();
    }
    let (notes, recalled) = (Notes(Mutex::new(notes)), Mutex::new(recalled));
    for _ in 0..ROUNDS {
        run(harness, jobs, &notes, &recalled, sink, &read)?;
        let mut recalled = recalled.lock().expect("the readers have finished");
        jobs = recalled
            .extract_if(|_, answers| answers.iter().any(|(key, answer)| digest(notes.get(key)) != *answer))
            .filter_map(|(key, _)| listing.logs.get_key_value(&key))
            .map(|(key, (stamp, files))| Job { key, stamp: *stamp, files, state: None, recalled: Vec::new() })
            .collect();
        if jobs.is_empty() {
            break;
        }
    }
    Ok(())
}

/// The logs to read. Those that are gone are forgotten; their usage stays.
fn changed<'a, F>(
    listing: &'a Listing<F>,
    memory: &dyn Memory,
    sink: &dyn Sink,
) -> anyhow::Result<Vec<Job<'a, F>>> {
    let (mut changed, mut upkeep) = (Vec::new(), Reading::default());
    let mut new: foldhash::HashMap<_, _> =
        listing.logs.iter().map(|(key, log)| (key.as_str(), log)).collect();
    memory.scan(STAMP, &mut |key, stamp| {
        let key = &key[STAMP.len()..];
        match new.remove_entry(key) {
            Some(log) if log.1.0.to_le_bytes() == stamp => {}
            Some(log) => changed.push((log, true)),
            None if listing.unlisted.iter().any(|(folder, _)| folder == key) => {}
            None => {
                upkeep.cursors.extend([STAMP, STATE, RECALLED].map(|kind| (format!("{kind}{key}"), None)));
                upkeep.skips.push((key.into(), None));
            }
        }
    })?;
    changed.extend(new.into_iter().map(|log| (log, false)));
    changed.sort_unstable_by_key(|((key, _), _)| *key);
    for (folder, reason) in &listing.unlisted {
        upkeep.cursors.push((format!("{STAMP}{folder}"), Some(Vec::new())));
        upkeep.skips.push((folder.clone(), Some(reason.clone())));
    }
    if !upkeep.cursors.is_empty() {
        sink.take(upkeep)?;
    }
    let jobs = changed.into_iter().map(|((key, (stamp, files)), known)| {
        let state = if known { memory.get(&format!("{STATE}{key}"))? } else { None };
        Ok(Job { key, stamp: *stamp, files, state, recalled: Vec::new() })
    });
    jobs.collect()
}

fn run<F: Sync, S: Default + Serialize + DeserializeOwned>(
    harness: Harness,
    jobs: Vec<Job<'_, F>>,
    notes: &Notes,
    recalled: &Mutex<HashMap<String, Vec<(String, u64)>>>,
    sink: &dyn Sink,
    read: &(impl Fn(&F, &mut S, &mut Output<'_>) -> anyhow::Result<()> + Sync),
) -> anyhow::Result<()> {
    let (total, done) = (jobs.len(), AtomicU64::new(0));
    let jobs = Mutex::new(jobs.into_iter());
    let next = || jobs.lock().expect("nothing panics while taking a job").next();
    let work = || {
        while let Some(mut job) = next() {
            let mut output = Output {
                harness,
                reading: Reading::default(),
                sink,
                handed_over: Ok(()),
                notes,
                recalled: std::mem::take(&mut job.recalled),
                complaint: None,
                requests: 0,
            };
            read_one(&job, &mut output, read);
            if !output.recalled.is_empty() {
                let mut recalled = recalled.lock().expect("nothing panics while holding this");
                recalled.insert(job.key.into(), output.recalled);
            }
            output.handed_over?;
            sink.take(output.reading)?;
            sink.progress(done.fetch_add(1, Ordering::Relaxed) + 1, total as u64);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads_for(total)).map(|_| scope.spawn(work)).collect();
        work().and(others.into_iter().try_for_each(|other| other.join().expect("reading does not panic")))
    })
}

fn read_one<F, S: Default + Serialize + DeserializeOwned>(
    job: &Job<'_, F>,
    output: &mut Output<'_>,
    read: impl Fn(&F, &mut S, &mut Output<'_>) -> anyhow::Result<()>,
) {
    let state = job.state.as_deref().and_then(|state| postcard::from_bytes(state).ok());
    let mut state = state.unwrap_or_default();
    let outcome = read(job.files, &mut state, output).and_then(|()| Ok(postcard::to_stdvec(&state)?));
    let mut keep = |kind, value| output.reading.cursors.push((format!("{kind}{}", job.key), Some(value)));
    match outcome {
        Ok(state) => {
            keep(STAMP, job.stamp.to_le_bytes().into());
            keep(STATE, state);
            if !output.recalled.is_empty() {
                keep(
                    RECALLED,
                    postcard::to_stdvec(&output.recalled).expect("keys and numbers are plain data"),
                );
            }
        }
        Err(error) => {
            keep(STAMP, Vec::new());
            output.complaint = Some(format!("{error:#}"));
        }
    }
    output.reading.skips.push((job.key.into(), output.complaint.take()));
}
