//! Seeded bad days, with real processes. After each, the totals are what the agents spent.
//!
//! `TOLLBOOK_TEST_ROUNDS` and `TOLLBOOK_TEST_SEED` give a longer or a different run.

mod balancer;
mod site;

use std::collections::BTreeMap;
use std::process::Stdio;

use serde_json::json;
use strum::{EnumCount, EnumIter, IntoEnumIterator};

use self::site::Site;
use crate::support::{Running, succeed, wait_for};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, EnumCount)]
enum Fault {
    UploadersKilled,
    ServerKilled,
    PostgresKilled,
    AnswerDropped,
    PostgresAway,
    DiskFull,
    ClockJumped,
    RestatementInterrupted,
    RebuildInterrupted,
}

impl Fault {
    /// Returns once everything is running again.
    fn strike(self, site: &mut Site) {
        match self {
            Self::UploadersKilled => {
                let pushes = site.start_pushes();
                site.pause();
                drop(pushes);
            }
            Self::ServerKilled => during_pushes(site, |site| site.servers[site.random.usize(..2)].restart()),
            Self::PostgresKilled => during_pushes(site, |site| {
                site.kill_postgres();
                site.recover_postgres();
            }),
            Self::AnswerDropped => {
                site.balancer.drop_answers(site.random.usize(1..4));
                finish(site.start_pushes());
                assert_eq!(site.balancer.drop_answers(0), 0, "no answer was dropped");
            }
            Self::PostgresAway => during_pushes(site, |site| {
                site.stop_postgres();
                let refused = site.servers[0].get("/v1/usage");
                assert!(
                    refused.problem(503).contains("database") && refused.headers.contains_key("retry-after")
                );
                assert_eq!(site.servers[1].get("/healthz").status, 200);
                site.recover_postgres();
            }),
            Self::DiskFull => {
                let blocks = site.random.u32(0..120);
                finish(site.start_pushes_under(&format!("trap '' XFSZ; ulimit -f {blocks}; exec")));
            }
            Self::ClockJumped => {
                let hours = site.random.i64(1..10_000);
                site.developers
                    .iter_mut()
                    .for_each(|developer| developer.agent.now -= hours * 3_600_000 / 100);
                site.work();
                let direction = site.random.choice(["+", "-"]).unwrap();
                finish(
                    site.start_pushes_under(&format!("NO_FAKE_STAT=1 exec faketime -f {direction}{hours}h")),
                );
            }
            Self::RestatementInterrupted => {
                site.discount = site.random.i64(1..90);
                let discount = json!({ "percent": site.discount.to_string(), "since": "2000-01-01" });
                site.servers[0]
                    .call(&site.servers[0].admin, "PUT", &site.discount_path, Some(&discount))
                    .json();
                during_pushes(site, |site| {
                    site.servers.iter_mut().for_each(|server| server.process.kill());
                    site.servers.iter_mut().for_each(|server| server.restart());
                });
            }
            Self::RebuildInterrupted => {
                let rebuild =
                    Running(site.servers[0].command(&["rebuild"]).stdout(Stdio::null()).spawn().unwrap());
                during_pushes(site, |_| drop(rebuild));
            }
        }
    }
}

fn during_pushes(site: &mut Site, fault: impl FnOnce(&mut Site)) {
    let pushes = site.start_pushes();
    site.pause();
    fault(site);
    finish(pushes);
}

/// Under a fault a push may fail, but not by a panic.
fn finish(pushes: Vec<Running>) {
    for mut push in pushes {
        assert!(matches!(push.0.wait().unwrap().code(), Some(0 | 1)));
    }
}

fn assert_nothing_lost_or_doubled(site: &Site, round: &str) {
    for developer in &site.developers {
        succeed(&mut developer.laptop.command(&["push"]));
    }
    let server = &site.servers[0];
    for developer in &site.developers {
        let rows = server.rows(&format!("/v1/usage?group_by=recorded_model&user={}", developer.email));
        let found =
            rows.iter().map(|row| json!([row["recorded_model"], row["requests"], row["total_tokens"]]));
        let spent = developer
            .agent
            .totals
            .iter()
            .map(|(model, totals)| json!([model, totals.requests, totals.tokens()]));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(spent), "{round}");
    }
    let restating = "select count(*) from restatements where finished_at is null";
    wait_for("restating is over", || server.database.sql(restating) == "0");
    let mispriced = format!(
        "select count(*) from requests where abs(cost - list_cost * {} / 100) > 1",
        100 - site.discount
    );
    assert_eq!(server.database.sql(&mispriced), "0", "{round}");
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn no_fault_loses_or_doubles_a_request() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (rounds, seed) = (setting("TOLLBOOK_TEST_ROUNDS", Fault::COUNT), setting("TOLLBOOK_TEST_SEED", 1));
    let mut site = Site::new(seed as u64);
    let mut tried: BTreeMap<Fault, usize> = BTreeMap::new();
    for (round, fault) in Fault::iter().cycle().take(rounds).enumerate() {
        site.work();
        fault.strike(&mut site);
        assert_nothing_lost_or_doubled(&site, &format!("seed {seed}, round {round}, {fault:?}"));
        *tried.entry(fault).or_default() += 1;
    }
    println!("{tried:?}: {} requests, none lost or doubled", site.servers[0].totals("")["requests"]);
}
