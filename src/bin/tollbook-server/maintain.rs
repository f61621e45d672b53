//! Commands that work on the database directly, also beside a running server.

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Parser, Subcommand};
use comfy_table::{Table, presets};
use tollbook::protocol::account::Role;
use tollbook::server::org::tokens::{self, Grant, Token};
use tollbook::server::org::{Admin, Caller, Organisation, users};
use tollbook::server::signin::invitations;
use tollbook::server::{App, Settings, citus, embedded, ledger};
use uuid::Uuid;

use crate::postgres::Location;
use crate::serve::DEFAULT_ADDRESS;

#[derive(Subcommand)]
pub enum Task {
    /// Write the whole database to a file
    Backup { file: PathBuf },
    /// Fill an empty database from a backup
    Restore { file: PathBuf },
    #[command(flatten)]
    Ledger(LedgerTask),
}

#[derive(Subcommand)]
pub enum LedgerTask {
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(TokenTask),
    /// Print a link that signs someone in to the dashboard, once
    Invite {
        /// A new address makes a new user
        #[arg(long, value_name = "EMAIL")]
        user: String,
        /// Gives the user at least this role
        #[arg(long, default_value = "member")]
        role: Role,
    },
    /// Sign new tokens with a new key
    RotateKey {
        /// Also revoke every token signed so far, as after a leak of the database
        #[arg(long)]
        revoke_old: bool,
    },
    /// Compare the rollups with the ledger, and fail if they differ
    Check,
    /// Make the rollups again from the ledger
    Rebuild,
    /// Spread the tables over a Citus cluster, whose coordinator DATABASE_URL names
    Distribute {
        /// Where the workers reach the coordinator, unless the cluster already knows
        #[arg(long, value_name = "HOST:PORT")]
        coordinator: Option<citus::Node>,
        /// A worker to add. Repeat for each
        #[arg(long, value_name = "HOST:PORT")]
        worker: Vec<citus::Node>,
    },
}

#[derive(Subcommand)]
pub enum TokenTask {
    /// Print a new token
    Create(Grant),
    /// Show the tokens that have not expired
    List,
    /// Stop a token at once, on every server
    Revoke { id: Uuid },
}

impl Task {
    pub fn run(self, location: &Location) -> anyhow::Result<()> {
        crate::start_logging("warn");
        let postgres = location.open()?;
        match self {
            Self::Backup { file } => embedded::backup(&postgres.url, &file),
            Self::Restore { file } => embedded::restore(&postgres.url, &file),
            Self::Ledger(task) => tokio::runtime::Runtime::new()?.block_on(async {
                let app = App::open(&postgres.url, Settings::try_parse_from(["tollbook-server"])?).await?;
                let operator = Caller::operator(Organisation::load(&app.database.main).await?);
                let outcome = task.run(&app, &operator).await;
                app.database.close().await;
                outcome
            }),
        }
    }
}

impl LedgerTask {
    async fn run(self, app: &App, operator: &Admin) -> anyhow::Result<()> {
        match self {
            Self::Token(TokenTask::Create(grant)) => {
                println!("{}", tokens::grant(app, operator, grant).await?.token)
            }
            Self::Token(TokenTask::List) => println!("{}", token_table(tokens::list(app, operator).await?)),
            Self::Token(TokenTask::Revoke { id }) => tokens::revoke(app, operator, id).await?,
            Self::Invite { user, role } => {
                users::ensure(&mut *app.database.main.acquire().await?, operator, &user, role).await?;
                let invitation = invitations::create(app, operator, &user).await?;
                let at_default_address = || format!("http://{DEFAULT_ADDRESS}{}", invitation.path);
                println!("{}", invitation.url.clone().unwrap_or_else(at_default_address));
            }
            Self::RotateKey { revoke_old } => tokens::rotate_key(app, operator, revoke_old).await?,
            Self::Check => {
                ensure!(
                    operator.organisation.days_ready,
                    "days are being rebuilt in a new time zone; try again later"
                );
                let mut differences = 0;
                for user_id in ledger::user_ids(app).await? {
                    differences += ledger::check(app, user_id).await?;
                }
                ensure!(
                    differences == 0,
                    "{differences} rollup rows differ from the ledger; run `tollbook-server rebuild`"
                );
                println!("The rollups equal the ledger.");
            }
            Self::Rebuild => {
                for user_id in ledger::user_ids(app).await? {
                    ledger::rebuild(app, user_id).await?;
                }
                println!("The rollups were made again from the ledger.");
            }
            Self::Distribute { coordinator, worker } => {
                let connection = &mut *app.database.main.acquire().await?;
                let tables = citus::distribute(connection, coordinator.as_ref(), &worker).await?;
                println!("Distributed {tables} tables.");
            }
        }
        Ok(())
    }
}

fn token_table(tokens: Vec<Token>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["ID", "USER", "KIND", "NAME", "SCOPES", "EXPIRES"]);
    for token in tokens {
        let scopes = Vec::from_iter(token.scopes.iter().map(ToString::to_string)).join(",");
        let ends = token
            .revoked_at
            .map_or_else(|| token.expires_at.strftime("%F").to_string(), |_| "revoked".into());
        let name = token.name.unwrap_or_default().escape_debug().to_string();
        table.add_row([token.id.to_string(), token.user, token.kind.to_string(), name, scopes, ends]);
    }
    table.trim_fmt()
}
