//! The `tollbook` command.

use std::io::{ErrorKind, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use url::Url;

use super::environment::Environment;
use super::logins::server_url;
use super::report::ReportOptions;
use super::sign_in::LoginOptions;
use super::sources::cursor;
use super::{PushOptions, Summary, Uploader, service, watch};
use crate::protocol::Harness;

/// Sends this machine's coding-agent usage, without its content, to a tollbook server
#[derive(Parser)]
#[command(name = "tollbook", version)]
#[command(after_help = "TOLLBOOK_URL and TOLLBOOK_TOKEN stand in for `login`.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Sign in to a server, and choose which projects it gets
    Login(LoginOptions),
    /// Forget a server's token
    Logout {
        /// Which server [default: all]
        #[arg(value_name = "URL", value_parser = server_url)]
        server: Option<Url>,
    },
    /// Send what is new
    Push {
        /// Print the batches as JSON Lines instead of sending them
        #[arg(long)]
        dry_run: bool,
        /// Read and send everything again
        #[arg(long)]
        full: bool,
    },
    /// Push whenever an agent's files change
    Watch {
        /// How often to look even though no change was announced
        #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
        #[arg(default_value_t = watch::DEFAULT_INTERVAL.as_secs())]
        interval: u64,
    },
    /// Run `watch` from log-in on
    #[command(subcommand)]
    Service(Service),
    /// Show the sources, the last push, and anything that needs attention
    Status {
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show usage from the server
    Report(ReportOptions),
    /// Send usage from an exported file
    #[command(subcommand)]
    Import(Import),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum Service {
    /// Start it now and at each log-in
    Install,
    /// Stop it and remove it
    Uninstall,
}

#[derive(Subcommand)]
enum Import {
    /// The usage export from Cursor's dashboard
    Cursor {
        #[arg(value_name = "FILE.csv")]
        file: PathBuf,
        #[command(flatten)]
        options: cursor::ExportOptions,
        /// Which server gets it, when signed in to several
        #[arg(long, value_name = "URL", value_parser = server_url)]
        server: Option<Url>,
    },
}

pub fn main() -> ExitCode {
    let is_closed_pipe = |error: &std::io::Error| error.kind() == ErrorKind::BrokenPipe;
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whatever reads our output, such as `head`, has seen enough.
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let uploader = Uploader::new(Environment::of_process()?);
    match command {
        Command::Login(options) => uploader.login(&options),
        Command::Logout { server } => uploader.logout(server.as_ref()),
        Command::Push { dry_run, full } => {
            let options = PushOptions { full, show_progress: true };
            finish(if dry_run {
                uploader.dry_run(&options, &mut stdout())?
            } else {
                uploader.push(&options)?
            })
        }
        Command::Watch { interval } => {
            let mut watcher = uploader.watcher()?;
            watcher.interval = Duration::from_secs(interval);
            watcher.run();
            Ok(())
        }
        Command::Service(Service::Install) => uploader.install_service(),
        Command::Service(Service::Uninstall) => service::uninstall(),
        Command::Status { json: true } => {
            Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(&uploader.status())?)?)
        }
        Command::Status { json: false } => Ok(writeln!(stdout(), "{}", uploader.status())?),
        Command::Report(options) => uploader.report(&options, &mut stdout()),
        Command::Import(Import::Cursor { file, options, server }) => finish(uploader.import(
            server.as_ref(),
            Harness::Cursor,
            cursor::read_export(&file, &options)?,
        )?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tollbook", &mut script);
            Ok(stdout().write_all(&script)?)
        }
    }
}

fn finish(summary: Summary) -> anyhow::Result<()> {
    summary.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    // A dry run's standard output holds only batches.
    let shown = if summary.previewed.is_some() {
        writeln!(std::io::stderr(), "{summary}")
    } else {
        writeln!(stdout(), "{summary}")
    };
    summary.check()?;
    Ok(shown?)
}
