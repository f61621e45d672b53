//! Sends the store's waiting rows, in order.

use std::io::{BufWriter, Write};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use anyhow::ensure;
use indicatif::{HumanCount, ProgressBar};
use ureq::http::StatusCode;

use super::api::{Api, Refusal};
use super::push::locked;
use super::store::{Outgoing, Sending, Store};
use super::summary::Summary;
use super::workspaces::Rules;
use crate::protocol::{BatchAnswer, Progress, limits};

const ROWS_PER_BATCH: u32 = 2500;
// A batch holds the sessions of its requests and as many again that changed by themselves.
const _: () = assert!(2 * ROWS_PER_BATCH as usize <= limits::BATCH_ROWS);
/// A server is restored once in a while. One that forgets again and again is broken.
const MOST_REWINDS: u32 = 3;

pub struct Sender<'a> {
    store: &'a Mutex<Store>,
    rules: &'a Rules<'a>,
    sending: Sending,
    rows_per_batch: u32,
    rewinds: u32,
}

/// Why sending stopped.
pub enum Failure {
    Server(anyhow::Error),
    Store(anyhow::Error),
}

impl<'a> Sender<'a> {
    pub fn new(store: &'a Mutex<Store>, rules: &'a Rules<'a>, sending: Sending) -> Self {
        Self { store, rules, sending, rows_per_batch: ROWS_PER_BATCH, rewinds: 0 }
    }

    /// Sends full batches each time `stored` signals, and the rest once it closes.
    /// With `heartbeat`, the server hears from this device even if nothing is waiting.
    pub fn send(
        mut self,
        api: &Api,
        stored: Receiver<()>,
        heartbeat: bool,
        progress: &ProgressBar,
        summary: &mut Summary,
    ) -> Result<(), Failure> {
        let mut last_reported = None;
        let mut reading = true;
        loop {
            let backlog = locked(self.store).backlog(&self.sending);
            if reading && backlog < self.rows_per_batch.into() {
                reading = stored.recv().is_ok();
                continue;
            }
            if backlog == 0 && !heartbeat && last_reported.is_none() {
                return Ok(());
            }
            let outgoing = self.cut().map_err(Failure::Store)?;
            // The last batch may have changed these counts, which feed the server's view of coverage.
            let health = (outgoing.batch.device.skipped_sessions, outgoing.batch.device.rejected_rows);
            if backlog == 0 && last_reported == Some(health) {
                return Ok(());
            }
            let Some(answer) = self.deliver(api, &outgoing).map_err(Failure::Server)? else { continue };
            last_reported = Some(health);
            summary.count(&answer);
            progress.set_message(format!("{} requests sent", HumanCount(summary.sent())));
            if answer.received_through >= outgoing.progress.through {
                let store = locked(self.store);
                store.acknowledge(&mut self.sending, &outgoing, &answer.rejected).map_err(Failure::Store)?;
            } else {
                self.allow_rewind(api, outgoing.progress, &answer).map_err(Failure::Server)?;
                locked(self.store)
                    .rewind(&mut self.sending, answer.received_through)
                    .map_err(Failure::Store)?;
                summary.refilled = true;
            }
        }
    }

    /// Writes the batches that `send` would send, one a line, and says how many requests they hold.
    pub fn print(mut self, output: &mut dyn Write) -> anyhow::Result<u64> {
        let (batches, cut) = sync_channel(0);
        thread::scope(|scope| {
            // The next batch is cut while this one is written.
            let cutter = scope.spawn(move || {
                while locked(self.store).backlog(&self.sending) > 0 {
                    let outgoing = self.cut()?;
                    self.sending.through = outgoing.progress.through;
                    if !outgoing.is_empty() && batches.send(outgoing).is_err() {
                        break;
                    }
                }
                anyhow::Ok(())
            });
            let (mut output, mut requests) = (BufWriter::with_capacity(64 << 10, output), 0);
            for outgoing in cut {
                outgoing.write_json(&mut output)?;
                writeln!(output)?;
                requests += outgoing.requests as u64;
            }
            output.flush()?;
            cutter.join().expect("cutting does not panic").map(|()| requests)
        })
    }

    fn cut(&self) -> anyhow::Result<Outgoing> {
        locked(self.store).outgoing(&self.sending, self.rules, self.rows_per_batch)
    }

    /// `None` when the batch was too large for the server, or a proxy before it, and is to be cut smaller.
    fn deliver(&mut self, api: &Api, outgoing: &Outgoing) -> anyhow::Result<Option<BatchAnswer>> {
        let rows = outgoing.requests.max(outgoing.batch.sessions.len()) as u32;
        let too_large = |refusal: &Refusal| refusal.status == StatusCode::PAYLOAD_TOO_LARGE;
        let mut json = Vec::new();
        outgoing.write_json(&mut json)?;
        match api.send_batch(&json) {
            Err(error) if error.downcast_ref().is_some_and(too_large) && self.rows_per_batch > 1 => {
                self.rows_per_batch = (rows.min(self.rows_per_batch) / 2).max(1);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    fn allow_rewind(&mut self, api: &Api, sent: Progress, answer: &BatchAnswer) -> anyhow::Result<()> {
        self.rewinds += 1;
        ensure!(
            answer.received_through < sent.after && self.rewinds <= MOST_REWINDS,
            "{} does not keep what it acknowledges: tell its administrator",
            api.server
        );
        Ok(())
    }
}
