//! Timing, memory, and the lines of the report.

use std::io::{self, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const LEAST_RUNS: usize = 3;
const MOST_RUNS: usize = 41;
/// Quick work is repeated for about this long.
const BUDGET: Duration = Duration::from_millis(1_200);

pub fn time(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// The median of several runs, after one that warms the caches. Each run says how long it took.
pub fn median(mut run: impl FnMut() -> Duration) -> Duration {
    run();
    let mut times: Vec<Duration> = Vec::new();
    while times.len() < LEAST_RUNS || (times.len() < MOST_RUNS && times.iter().sum::<Duration>() < BUDGET) {
        times.push(run());
    }
    percentile(&mut times, 50)
}

pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort();
    times[times.len() * percent / 100]
}

/// A line of `/proc/<process>/status` in MiB: `VmRSS` now, or `VmHWM` at its peak. Zero off Linux.
pub fn memory(process: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or_default();
    line.trim_matches(|character: char| !character.is_ascii_digit()).parse().unwrap_or(0.0) / 1024.0
}

/// One run's time and peak memory in MiB (from GNU `time`). Its output is read through a pipe, and dropped.
pub fn run_once(command: &Command) -> (Duration, f64) {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut timed = Command::new("time");
    timed.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    timed.current_dir(command.get_current_dir().unwrap()).args(["-f", "%M", "-o"]).arg(report.path());
    timed.arg(command.get_program()).args(command.get_args()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let took = time(|| {
        let mut child = timed.spawn().unwrap();
        let mut output = BufReader::with_capacity(64 << 10, child.stdout.take().unwrap());
        io::copy(&mut output, &mut io::sink()).unwrap();
        let ended = child.wait_with_output().unwrap();
        assert!(ended.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ended.stderr));
    });
    (took, std::fs::read_to_string(report).unwrap().trim().parse::<f64>().unwrap() / 1024.0)
}

/// Above 1, tollbook is the smaller.
pub fn compare_memory(work: &str, ours: f64, reference: &str, theirs: f64) {
    println!("| {work} | {ours:.0} MiB | {reference}: {theirs:.0} MiB | {:.1}x |", theirs / ours);
}

pub fn heading(title: &str) {
    println!("\n## {title}\n\n| Work | tollbook | Reference | Ratio |\n|---|---|---|---|");
}

pub fn milliseconds(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1e3;
    format!("{milliseconds:.*} ms", usize::from(milliseconds < 100.0))
}

pub fn figure(work: &str, value: impl std::fmt::Display) {
    println!("| {work} | {value} | | |");
}

/// Above 1, tollbook is the faster.
pub fn compare(work: &str, ours: Duration, reference: &str, theirs: Duration) {
    let ratio = theirs.as_secs_f64() / ours.as_secs_f64();
    let decimals = if ratio < 10.0 { 2 } else { 0 };
    println!(
        "| {work} | {} | {reference}: {} | {ratio:.decimals$}x |",
        milliseconds(ours),
        milliseconds(theirs)
    );
}
