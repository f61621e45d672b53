//! The uploader on a generated `opencode.db`, end to end.

use std::path::Path;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::agentsview::Agentsview;
use crate::database::Database;
use crate::measure::{
    compare, compare_memory, figure, heading, median, memory, milliseconds, percentile, run_once, time,
};
use crate::support::{Laptop, Server, isolated, succeed, wait_for};

/// Makes about 14 kB a request.
const PAYLOAD_BYTES: usize = 4_000;
/// Makes about 26 kB a request.
const HEAVY_PAYLOAD_BYTES: usize = 11_500;
const SCAN: &str = "select count(*), sum(data ->> '$.tokens.input'), sum(data ->> '$.tokens.cache.read'),
                           sum(data ->> '$.tokens.cache.write'), sum(data ->> '$.tokens.output'), sum(data ->> 'cost')
                    from message where data ->> 'role' = 'assistant';
                    select data ->> 'tool' from part where data ->> 'type' = 'tool'";
/// Long enough for a watcher's first push to be over.
const SETTLING_TIME: Duration = Duration::from_secs(6);

/// What both tollbook and its peer are timed on.
pub struct Figures {
    pub first_push: Duration,
    pub first_push_memory: f64,
    pub no_change: Duration,
    pub ten_new: Duration,
    pub daily_usage: Duration,
    pub idle_memory: f64,
}

pub fn run(seed: u64, agentsview: Option<&Path>) {
    for (requests, payload_bytes, peer) in [
        (20_000, PAYLOAD_BYTES, agentsview),
        (20_000, HEAVY_PAYLOAD_BYTES, None),
        (20_000, 50, None),
        (200_000, 50, None),
    ] {
        let mut laptop = Laptop::offline();
        let mut agent = Database::in_home(laptop.home(), seed);
        agent.payload_bytes = payload_bytes;
        agent.logs_events = payload_bytes >= PAYLOAD_BYTES;
        agent.append(requests);
        agent.connection.execute_batch("pragma wal_checkpoint(truncate)").unwrap();
        heading(&format!(
            "A laptop with {requests} requests in {} MiB",
            agent.path.metadata().unwrap().len() >> 20
        ));

        let scan = median(|| {
            time(|| {
                drop(succeed(isolated("sqlite3", laptop.home()).arg("-readonly").arg(&agent.path).arg(SCAN)))
            })
        });
        let ours = tollbook(&mut laptop, &mut agent);
        compare("First push", ours.first_push, "sqlite3's scan", scan);
        let Some(peer) = peer else {
            figure("Its memory", format_args!("{:.0} MiB", ours.first_push_memory));
            figure("No change", milliseconds(ours.no_change));
            figure("Ten new requests", milliseconds(ours.ten_new));
            continue;
        };
        let theirs = Agentsview::new(peer, laptop.home()).figures(&mut agent);
        compare("First push", ours.first_push, "agentsview", theirs.first_push);
        compare_memory("Its memory", ours.first_push_memory, "agentsview", theirs.first_push_memory);
        compare("No change", ours.no_change, "agentsview", theirs.no_change);
        compare("Ten new requests", ours.ten_new, "agentsview", theirs.ten_new);
        compare("Model by day, 30 days", ours.daily_usage, "agentsview", theirs.daily_usage);
        compare_memory("An idle watcher", ours.idle_memory, "agentsview", theirs.idle_memory);
    }
}

fn tollbook(laptop: &mut Laptop, agent: &mut Database) -> Figures {
    let output = |agent: &Database| agent.totals.values().map(|totals| totals.output).sum::<u64>();
    let (mut times, mut first_push_memory) = (Vec::new(), 0.0_f64);
    // Each new server has a store of its own on the laptop, so every one of these is a first push.
    let mut first_push = || {
        let server = Server::start();
        laptop.variables = Laptop::of(&server, &server.admin).variables.clone();
        let (took, peak) = run_once(&laptop.command(&["push"]));
        assert_eq!(server.totals("")["output_tokens"], output(agent));
        times.push(took);
        first_push_memory = first_push_memory.max(peak);
        server
    };
    let [.., server] = [(); 5].map(|()| first_push());
    let push = || time(|| drop(laptop.run(&["push"])));
    let no_change = median(push);
    let ten_new = median(|| {
        agent.append(10);
        push()
    });
    assert_eq!(server.totals("")["output_tokens"], output(agent));
    let path = format!("/v1/usage?group_by=model&bucket_width=1d&starting_at={}", month_ago());
    let daily_usage = median(|| time(|| assert!(server.get(&path).text.contains("cost_usd"))));

    let watcher = laptop.spawn(&["watch"]);
    agent.append(1);
    wait_for("the watcher has pushed", || server.totals("")["output_tokens"] == output(agent));
    let idle_memory = settled_memory(watcher.0.id());
    Figures {
        first_push: percentile(&mut times, 50),
        first_push_memory,
        no_change,
        ten_new,
        daily_usage,
        idle_memory,
    }
}

pub fn month_ago() -> String {
    (Timestamp::now() - SignedDuration::from_hours(30 * 24)).strftime("%F").to_string()
}

pub fn settled_memory(watcher: u32) -> f64 {
    std::thread::sleep(SETTLING_TIME);
    memory(watcher, "VmRSS")
}
