//! The `tollbook` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::environment::Environment;
use super::{PushOptions, Summary, Uploader};

/// Sends this machine's coding-agent usage, without its content, to a tollbook server.
#[derive(Parser)]
#[command(name = "tollbook", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Send what is new
    Push {
        /// Print the batches as JSON Lines instead of sending them
        #[arg(long)]
        dry_run: bool,
        /// Read and send everything again
        #[arg(long)]
        full: bool,
    },
}

pub fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let uploader = Uploader::new(Environment::of_process()?);
    match command {
        Command::Push { dry_run, full } => {
            let options = PushOptions { full, show_progress: true };
            finish(match dry_run {
                true => uploader.dry_run(&options, &mut std::io::stdout())?,
                false => uploader.push(&options)?,
            })
        }
    }
}

fn finish(summary: Summary) -> anyhow::Result<()> {
    summary.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if summary.previewed.is_some() {
        eprintln!("{summary}");
    } else {
        println!("{summary}");
    }
    summary.check()
}
