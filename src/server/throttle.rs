//! Keeps one token, one person or a flood of pushes from using up the server.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::pin::pin;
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
/// A push that takes longer is a large one or is waiting for Postgres, and lets the next one start.
const LONGEST_HOLD: Duration = Duration::from_millis(25);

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
    /// Each query under way holds a clone.
    queries: Arc<()>,
    pushes: Semaphore,
    pushes_beside_queries: Semaphore,
}

/// Held while the work is under way.
pub struct Turn {
    _share: OwnedSemaphorePermit,
    _query: Option<Arc<()>>,
}

impl Throttle {
    pub fn new(per_second: NonZeroU32) -> Self {
        let quota = Quota::per_second(per_second).allow_burst(per_second.saturating_mul(BURST_SECONDS));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            per_second,
            rates: DefaultKeyedRateLimiter::keyed(quota),
            turns: Mutex::default(),
            queries: Arc::default(),
            pushes: Semaphore::new(2 * cores),
            pushes_beside_queries: Semaphore::new(cores.div_ceil(2)),
        }
    }

    pub fn count_request(&self, token: Uuid) -> Result<()> {
        if self.rates.len() > REMEMBERED_TOKENS {
            self.rates.retain_recent();
        }
        self.rates.check_key(&token).map_err(|_| {
            let detail = format!("this token passed the rate limit of {} requests a second", self.per_second);
            Error::Throttled { detail, retry_seconds: 1 }
        })
    }

    /// Waits until the person has less than their share of `work` under way.
    pub async fn turn(&self, user_id: i32, work: Work) -> Result<Turn> {
        let (share, name) = work.share();
        let turns = {
            let mut all = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            all.entry((user_id, work)).or_insert_with(|| Arc::new(Semaphore::new(share))).clone()
        };
        let turn = tokio::time::timeout(LONGEST_WAIT, turns.acquire_owned()).await;
        let _share = turn.ok().and_then(Result::ok).ok_or_else(|| Error::Throttled {
            detail: format!("you are at the limit of {share} {name} at a time"),
            retry_seconds: 2,
        })?;
        Ok(Turn { _share, _query: (work == Work::Query).then(|| self.queries.clone()) })
    }

    /// Runs a few pushes at a time, and fewer while a query is under way: a person is waiting for that.
    pub async fn paced<T>(&self, push: impl Future<Output = T>) -> T {
        let place = self.pushes.acquire().await;
        let place_beside_queries = match Arc::strong_count(&self.queries) {
            1 => None,
            _ => Some(self.pushes_beside_queries.acquire().await),
        };
        let mut push = pin!(push);
        if let Ok(outcome) = tokio::time::timeout(LONGEST_HOLD, &mut push).await {
            return outcome;
        }
        drop((place, place_beside_queries));
        push.await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;
    use futures_util::future::{join_all, pending};

    use super::*;

    #[tokio::test]
    async fn fewer_pushes_start_beside_a_query_and_stuck_ones_hold_up_no_other() {
        let throttle = Throttle::new(NonZeroU32::MIN);
        let started = Cell::new(0);
        let stuck = || {
            throttle.paced(async {
                started.update(|count| count + 1);
                pending::<()>().await;
            })
        };
        let start_all = || {
            join_all((0..30).map(|_| stuck())).now_or_never();
            started.take()
        };
        let alone = start_all();
        let query = throttle.turn(1, Work::Query).await.unwrap();
        assert!((1..alone).contains(&start_all()));
        tokio::select! {
            biased;
            _ = join_all((0..20).map(|_| stuck())) => unreachable!(),
            () = throttle.paced(async {}) => drop(query),
        }
        started.take();
        assert_eq!(start_all(), alone);
    }
}
