//! Keeps one token or one person from using up the server.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use governor::{DefaultKeyedRateLimiter, Quota};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::{Error, Result};

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).unwrap();
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Above this many remembered tokens, idle ones are forgotten.
const REMEMBERED_TOKENS: usize = 100_000;

/// Work that holds a database connection, of which each person gets only a share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Push,
    Query,
    Export,
}

impl Work {
    fn share(self) -> (usize, &'static str) {
        match self {
            Self::Push => (2, "pushes"),
            Self::Query => (4, "queries"),
            Self::Export => (2, "downloads"),
        }
    }
}

pub struct Throttle {
    per_second: NonZeroU32,
    rates: DefaultKeyedRateLimiter<Uuid>,
    turns: Mutex<HashMap<(i32, Work), Arc<Semaphore>>>,
}

impl Throttle {
    pub fn new(per_second: NonZeroU32) -> Self {
        let quota = Quota::per_second(per_second).allow_burst(per_second.saturating_mul(BURST_SECONDS));
        Self { per_second, rates: DefaultKeyedRateLimiter::keyed(quota), turns: Mutex::default() }
    }

    pub fn count_request(&self, token: Uuid) -> Result<()> {
        self.rates.check_key(&token).map_err(|_| {
            if self.rates.len() > REMEMBERED_TOKENS {
                self.rates.retain_recent();
            }
            let detail = format!("this token passed the rate limit of {} requests a second", self.per_second);
            Error::Throttled { detail, retry_seconds: 1 }
        })
    }

    /// Waits until the person has less than their share of `work` under way.
    pub async fn turn(&self, user_id: i32, work: Work) -> Result<OwnedSemaphorePermit> {
        let (share, name) = work.share();
        let turns = {
            let mut all = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            all.entry((user_id, work)).or_insert_with(|| Arc::new(Semaphore::new(share))).clone()
        };
        let turn = tokio::time::timeout(LONGEST_WAIT, turns.acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| Error::Throttled {
            detail: format!("you are at the limit of {share} {name} at a time"),
            retry_seconds: 2,
        })
    }
}
