//! Times every feature through the interfaces that users call. `docs/performance.md` explains the method.
//!
//! Each figure is shown beside a reference measured in the same run, and each timed answer is checked.

mod agentsview;
#[path = "../../tests/suite/opencode/database.rs"]
mod database;
#[path = "../../tests/suite/logs/generate.rs"]
mod generate;
mod laptop;
mod logs;
mod measure;
mod organisation;
mod reads;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod writes;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use self::organisation::{Organisation, Shape};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The uploader, on OpenCode's database.
    Laptop,
    /// The uploader, on Claude Code's and Codex's logs.
    Logs,
    /// Queries, lists, reports and pages.
    Reads,
    Exports,
    /// Bulk ingest and many small pushes.
    Pushes,
    Restating,
}

#[derive(Parser)]
struct Arguments {
    /// What to time [default: everything]
    parts: Vec<Part>,
    /// The size of each organisation to try, at 10,000 requests a person
    #[arg(long, value_delimiter = ',', default_value = "100,1000")]
    people: Vec<usize>,
    #[arg(long, value_delimiter = ',', default_value = "mixed")]
    shape: Vec<Shape>,
    /// [default: a fresh one]
    #[arg(long)]
    seed: Option<u64>,
    /// Use this database and leave it filled, instead of a throwaway one. An empty one is filled first
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// The program to compare the uploader and the daily query with
    #[arg(long, value_name = "PROGRAM")]
    agentsview: Option<PathBuf>,
    /// The program to compare the reading of logs with
    #[arg(long, value_name = "PROGRAM")]
    ccusage: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let arguments = Arguments::parse();
    let wanted = |part| arguments.parts.is_empty() || arguments.parts.contains(&part);
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("Seed {seed}, {} cores.", std::thread::available_parallelism().unwrap());
    if wanted(Part::Laptop) {
        laptop::run(seed, arguments.agentsview.as_deref());
    }
    if wanted(Part::Logs) {
        logs::run(seed, arguments.ccusage.as_deref());
    }
    let steps: [(_, fn(&Organisation)); 4] = [
        (Part::Reads, reads::queries),
        (Part::Exports, reads::exports),
        (Part::Restating, writes::restating),
        (Part::Pushes, writes::pushes),
    ];
    let steps: Vec<_> = steps.into_iter().filter(|(part, _)| wanted(*part)).collect();
    for shape in arguments.shape.iter().filter(|_| !steps.is_empty()) {
        for people in &arguments.people {
            let organisation = Organisation::load(*people, *shape, seed, arguments.database.as_deref());
            steps.iter().for_each(|(_, step)| step(&organisation));
        }
    }
}
