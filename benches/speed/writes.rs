//! Pushes against Postgres's own floor, and restating.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use serde_json::json;
use sqlx::postgres::PgPoolCopyExt;
use tollbook::protocol::Batch;
use tollbook::server::demo::Company;

use crate::measure::{compare, figure, memory, milliseconds, percentile, time};
use crate::organisation::{Organisation, encode};
use crate::support::{postgres_program, succeed};

const BULK_ROWS: usize = 5_000;
const BULK_BATCHES: usize = 30;
const DEVICES: usize = 2_000;
const CLIENTS: usize = 16;
const LOAD_TIME: Duration = Duration::from_secs(8);

pub fn pushes(organisation: &Organisation) {
    bulk(organisation);
    small(organisation);
}

/// Usage that the organisation does not have yet.
fn more(organisation: &Organisation, requests_per_day: f64) -> Company {
    Company { seed: fastrand::u64(..), requests_per_day, ..organisation.company.clone() }
}

/// A heavy user's first push, alternating with `COPY` of as many rows into the same table.
fn bulk(organisation: &Organisation) {
    let Organisation { runtime, pool, .. } = organisation;
    let (mut pushing, mut copying) = (Duration::ZERO, Duration::ZERO);
    let columns = organisation.server.database.sql(
        "select string_agg(case attname when 'id' then 'gen_random_uuid()' when 'state' then '3::smallint' else attname end,
                           ', ' order by attnum)
         from pg_attribute where attrelid = 'requests'::regclass and attnum > 0",
    );
    for round in 0..BULK_BATCHES {
        let (company, person) = (more(organisation, 300.0), round % organisation.company.people);
        let mut batch = company.batch(person, company.days - 120..company.days);
        batch.requests.truncate(BULK_ROWS);
        batch
            .sessions
            .retain(|session| batch.requests.iter().any(|request| request.session_id == session.id));
        let body = encode(&batch);
        pushing += time(|| assert_eq!(organisation.push(&organisation.tokens[person], &body), BULK_ROWS));

        // The same user's latest rows under new ids, voided so that they need no rollups.
        let rows = format!(
            "copy (select {columns} from requests where user_id = (select id from users where email = '{}')
                   and at <= '{}' order by at desc limit {BULK_ROWS}) to stdout (format binary)",
            company.email(person),
            batch.requests[BULK_ROWS - 1].at
        );
        let rows: Vec<_> =
            runtime.block_on(async { pool.copy_out_raw(&rows).await?.try_collect().await }).unwrap();
        let rows = rows.concat();
        let copy = async {
            let mut copy = pool.copy_in_raw("copy requests from stdin (format binary)").await?;
            copy.send(rows).await?;
            copy.finish().await
        };
        copying += time(|| assert_eq!(runtime.block_on(copy).unwrap(), BULK_ROWS as u64));
    }
    let rate = (BULK_ROWS * BULK_BATCHES) as f64 / pushing.as_secs_f64();
    let [pushing, copying] = [pushing, copying].map(|total| total / BULK_BATCHES as u32);
    compare(
        &format!("Bulk ingest, per {BULK_ROWS} rows ({rate:.0} a second)"),
        pushing,
        "binary `COPY`",
        copying,
    );
}

/// Three rows at a time from many devices as fast as they are taken, while a dashboard is read.
fn small(organisation: &Organisation) {
    let devices: Vec<_> = (0..DEVICES).map(|device| Device::new(organisation, device)).collect();
    let before = organisation.server.totals("")["requests"].as_u64().unwrap();
    let ((), quiet) = while_reading(organisation, || std::thread::sleep(LOAD_TIME / 2));
    let (pushes, busy) =
        while_reading(organisation, || push_for_a_while(organisation, &devices, Duration::ZERO));
    // Every device once in ten seconds: all 2,000 people's agents at work in the same moment.
    let pause = Duration::from_secs(10) * CLIENTS as u32 / DEVICES as u32;
    let (paced, steady) = while_reading(organisation, || push_for_a_while(organisation, &devices, pause));
    assert_eq!(organisation.server.totals("")["requests"], before + 3 * (pushes + paced));

    let (reference, reference_p95) = while_reading(organisation, || pgbench(organisation));
    let rate = pushes as f64 / LOAD_TIME.as_secs_f64();
    println!(
        "| Small pushes from {DEVICES} devices | {rate:.0} a second | pgbench: {reference:.0} | {:.2}x |",
        rate / reference
    );
    compare("Query p95 meanwhile", busy, "with no pushes", quiet);
    compare("Query p95 beside pgbench", reference_p95, "with no pushes", quiet);
    compare(
        &format!("Query p95 at {} pushes a second", paced / LOAD_TIME.as_secs()),
        steady,
        "with no pushes",
        quiet,
    );
}

struct Device {
    token: String,
    batch: Batch,
}

impl Device {
    fn new(organisation: &Organisation, index: usize) -> Self {
        let (company, person) = (more(organisation, 100.0), index % organisation.company.people);
        let mut batches =
            (2..company.days).map(|back| company.batch(person, company.days - back..company.days - back + 1));
        let mut batch = batches.find(|batch| batch.requests.len() >= 3).unwrap();
        batch.requests.truncate(3);
        batch
            .sessions
            .retain(|session| batch.requests.iter().any(|request| request.session_id == session.id));
        Self { token: organisation.token(person), batch }
    }

    fn next_body(&self) -> Vec<u8> {
        let mut batch = self.batch.clone();
        batch.requests.iter_mut().for_each(|request| request.id = format!("{:032x}", fastrand::u128(..)));
        encode(&batch)
    }
}

/// Returns how many pushes were taken. Any refusal ends the benchmark.
fn push_for_a_while(organisation: &Organisation, devices: &[Device], pause: Duration) -> u64 {
    let started = Instant::now();
    let client = |own: &[Device]| {
        let due = own.iter().cycle().take_while(|_| started.elapsed() < LOAD_TIME);
        let push = |device: &Device| {
            std::thread::sleep(pause.mul_f64(2.0 * fastrand::f64()));
            assert_eq!(organisation.push(&device.token, &device.next_body()), 3);
        };
        due.map(push).count() as u64
    };
    std::thread::scope(|threads| {
        let clients: Vec<_> =
            devices.chunks(DEVICES / CLIENTS).map(|own| threads.spawn(move || client(own))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    })
}

/// Runs `work` while someone reloads the daily chart ten times a second, and returns that query's 95th percentile.
fn while_reading<T>(organisation: &Organisation, work: impl FnOnce() -> T) -> (T, Duration) {
    let since = organisation.company.date(organisation.company.days - 30);
    let path = format!("/v1/usage?group_by=model&bucket_width=1d&starting_at={since}");
    let done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        let reader = threads.spawn(|| {
            let mut times = Vec::new();
            while !done.load(Ordering::Relaxed) {
                times.push(time(|| drop(std::io::read_to_string(organisation.fetch(&path, None)).unwrap())));
                std::thread::sleep(Duration::from_millis(100));
            }
            percentile(&mut times, 95)
        });
        let outcome = work();
        done.store(true, Ordering::Relaxed);
        (outcome, reader.join().unwrap())
    })
}

/// Pushes a second that Postgres takes with no server in front of it.
fn pgbench(organisation: &Organisation) -> f64 {
    organisation.server.database.sql(
        "insert into sessions (key, started_at, user_id, project_id, harness, id)
         select 1, now(), id, 1, 1, 'pgbench' from users on conflict do nothing",
    );
    let mut pgbench = postgres_program("pgbench");
    pgbench.args(["--no-vacuum", "--protocol=prepared", "--jobs=2", &organisation.server.database.url]);
    pgbench.args([
        format!("--client={CLIENTS}"),
        format!("--time={}", LOAD_TIME.as_secs()),
        format!("--define=people={}", organisation.company.people),
        concat!("--file=", env!("CARGO_MANIFEST_DIR"), "/benches/speed/push.sql").into(),
    ]);
    let report = succeed(&mut pgbench);
    report.split("tps = ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok()).expect(&report)
}

/// A discount on OpenAI's last days, and then on its whole year.
pub fn restating(organisation: &Organisation) {
    let (server, company) = (&organisation.server, &organisation.company);
    for days in [12, company.days] {
        let since = company.date(company.days - days);
        let rows = organisation.number(&format!(
            "select count(*) from requests r join models m on m.id = model_id
             where provider = 'openai' and state = 0 and at >= '{since} 00:00 UTC'"
        ));
        let mut peak = 0.0_f64;
        let took = time(|| {
            server.post("/v1/discounts", json!({ "provider": "openai", "percent": "10", "since": since }));
            while organisation.number("select count(*) from restatements where finished_at is null") > 0 {
                peak = peak.max(memory(server.process.0.id(), "VmRSS"));
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        assert_eq!(server.totals("price_source=contract")["requests"], rows);
        let rate = rows as f64 / took.as_secs_f64();
        figure(
            &format!("Restating {rows} rows"),
            format_args!("{}, {rate:.0} a second, {peak:.0} MiB", milliseconds(took)),
        );
    }
}
