//! The server's command line.

mod local;
mod maintain;
mod postgres;
mod serve;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tollbook::server::api;
use tracing_subscriber::EnvFilter;

/// Keeps the ledger of what a team's coding agents cost, and serves it.
#[derive(Parser)]
#[command(name = "tollbook-server", version)]
struct Arguments {
    #[command(flatten)]
    postgres: postgres::Location,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Migrate the database and serve
    Serve(Box<serve::Serve>),
    #[command(flatten)]
    Maintain(maintain::Task),
    /// Print the OpenAPI document
    Openapi,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tollbook-server: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { postgres, command }: Arguments) -> anyhow::Result<()> {
    match command {
        Command::Serve(serve) => serve.run(&postgres),
        Command::Maintain(task) => task.run(&postgres),
        Command::Openapi => Ok(writeln!(std::io::stdout(), "{}", api::document().to_pretty_json()?)?),
    }
}

/// Readable lines on a terminal, and JSON for anything that collects them. `TOLLBOOK_LOG` overrides `level`.
fn start_logging(level: &str) {
    let filter =
        EnvFilter::try_from_env("TOLLBOOK_LOG").unwrap_or_else(|_| format!("warn,tollbook={level}").into());
    // Below `info`, the HTTP client logs what it sends, secrets included.
    let quiet = ["ureq=info", "ureq_proto=info"].into_iter().filter_map(|directive| directive.parse().ok());
    let filter = quiet.fold(filter, EnvFilter::add_directive);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match std::io::stderr().is_terminal() {
        true => logs.with_target(false).init(),
        false => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}
