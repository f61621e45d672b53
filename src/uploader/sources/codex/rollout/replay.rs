//! The history that an older release copies into a fork, under the fork's own time.
//!
//! Each copied request goes back to the thread that made it, and to the end of its turn. Otherwise it would
//! pass a workspace rule that keeps its original back.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::uploader::sources::codex::line::Payload;
use crate::uploader::sources::lines::{OpenRequest, Output, Place};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Replay {
    /// Youngest first, as they are copied.
    pub ancestors: Vec<Thread>,
    /// The thread that made this turn, if the turn is known to be a copy.
    maker: Option<Thread>,
    /// The turn's requests so far.
    requests: Vec<OpenRequest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub place: Place,
    pub provider: Option<String>,
}

/// Whether a turn began before a thread did. Ids hold their time to the millisecond.
pub fn began_before(turn: &Payload<'_>, thread: &Place) -> bool {
    let time_of = |id: &str| Uuid::parse_str(id).ok().filter(|id| id.get_version_num() == 7);
    match (turn.turn_id.as_deref().and_then(time_of), time_of(&thread.id)) {
        (Some(turn), Some(thread)) => turn < thread,
        _ => turn.started_at.is_some_and(|at| at < thread.started_at.as_second()),
    }
}

impl Replay {
    /// Begins a copied turn. Where no ancestor is known to have made it, it stays with `fork`.
    pub fn enter(&mut self, turn: &Payload<'_>, fork: Thread) {
        let maker = self.ancestors.iter().find(|ancestor| !began_before(turn, &ancestor.place));
        self.maker = Some(maker.cloned().unwrap_or(fork));
    }

    pub fn provider(&self) -> Option<&str> {
        self.maker.as_ref()?.provider.as_deref()
    }

    /// Sends a request that is complete, unless it is a copy: the end of its turn is yet to date it.
    pub fn close(&mut self, request: OpenRequest, own: &Place, output: &mut Output<'_>) {
        if self.maker.is_some() { self.requests.push(request) } else { request.close(own, output) }
    }

    /// Dates a copied turn's requests no earlier than their originals, whose exact times therefore still win.
    pub fn date(&mut self, latest: Option<&mut OpenRequest>, last_second: Option<i64>) {
        let end = last_second.and_then(|second| Timestamp::from_second(second.saturating_add(1)).ok());
        let Some(end) = end.filter(|_| self.maker.is_some()) else { return };
        for request in self.requests.iter_mut().chain(latest).filter(|request| request.at > end) {
            request.edit().at = end;
        }
    }

    pub fn flush(&mut self, latest: Option<&mut OpenRequest>, own: &Place, output: &mut Output<'_>) {
        let maker = self.maker.as_ref().map_or(own, |maker| &maker.place);
        self.requests.iter_mut().chain(latest).for_each(|request| request.flush(maker, output));
    }

    pub fn end_turn(&mut self, latest: Option<OpenRequest>, own: &Place, output: &mut Output<'_>) {
        let maker = self.maker.take();
        for request in self.requests.drain(..).chain(latest) {
            request.close(maker.as_ref().map_or(own, |maker| &maker.place), output);
        }
    }
}
