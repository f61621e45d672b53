//! Backup and restore through `pg_dump` and `pg_restore`, for the embedded database or any other.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use url::{Url, form_urlencoded};

use super::binaries::{self, Binaries};
use super::run;

/// Tables and the like, apart from Postgres's own and those that extensions bring.
const COUNT_RELATIONS: &str = "
    SELECT count(*) FROM pg_class
    WHERE relkind IN ('r', 'p', 'v', 'm')
      AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = pg_class.oid AND deptype = 'e')";

/// Writes a consistent copy of the database at `url` to `file`, readable by its owner alone.
/// An earlier file of that name is replaced only once the new one is whole.
pub fn backup(url: &str, file: &Path) -> Result<()> {
    let write = || {
        let is_replaceable = file.symlink_metadata().ok().is_none_or(|existing| existing.is_file());
        ensure!(is_replaceable, "it is not a plain file");
        let unfinished = tempfile::NamedTempFile::new_in(std::path::absolute(file)?.with_file_name(""))?;
        let database = Database::parse(url)?;
        let binaries = database.matching_client()?;
        let mut dump = database.client(&binaries, "pg_dump");
        // Naming one extension leaves out the rest, so that a backup of Citus restores without it.
        run(dump
            .args(["--format=custom", "--no-privileges", "--extension=plpgsql"])
            .stdout(unfinished.reopen()?))?;
        unfinished.as_file().sync_all()?;
        unfinished.persist(file)?;
        Ok(())
    };
    write().with_context(|| format!("cannot back up to {}", file.display()))
}

/// Loads a backup into the database at `url`, which must be empty. It loads whole or not at all.
pub fn restore(url: &str, file: &Path) -> Result<()> {
    let load = || {
        File::open(file)?;
        let database = Database::parse(url)?;
        let binaries = database.matching_client()?;
        ensure!(
            database.ask(&binaries, COUNT_RELATIONS)? == "0",
            "the database already has tables; restore into a new database or a new TOLLBOOK_DATA_DIR, \
             before any server has used it"
        );
        let mut restore = database.client(&binaries, "pg_restore");
        run(restore.args(["--no-owner", "--single-transaction", "--"]).arg(file))?;
        // A backup holds no statistics, and the first reports would be planned blind.
        database.ask(&binaries, "ANALYZE").map(drop)
    };
    load().with_context(|| format!("cannot restore {}", file.display()))
}

/// A database as Postgres's own programs name it, with the password kept off command lines.
#[derive(Debug, PartialEq)]
struct Database {
    url: String,
    password: Option<String>,
}

impl Database {
    fn parse(url: &str) -> Result<Self> {
        let mut url = Url::parse(url).context("DATABASE_URL is not a URL")?;
        ensure!(
            matches!(url.scheme(), "postgres" | "postgresql"),
            "DATABASE_URL must start with postgres://"
        );
        let mut password = url.password().map(percent_decode);
        let mut parameters = Vec::new();
        for (name, value) in url.query_pairs() {
            // sqlx has a few spellings and settings of its own, which libpq refuses.
            let name = match &*name {
                "password" => {
                    password = Some(value.into_owned());
                    continue;
                }
                "statement-cache-capacity" => continue,
                name if name.starts_with("options[") => continue,
                "ssl-ca" => "sslrootcert".into(),
                name => name.replace('-', ""),
            };
            let value: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
            parameters.push(format!("{name}={}", value.replace('+', "%20")));
        }
        url.set_query(Some(parameters.join("&")).filter(|query| !query.is_empty()).as_deref());
        // This fails only where there is no host, and so no password either.
        let _ = url.set_password(None);
        Ok(Self { url: url.into(), password })
    }

    /// Programs of the server's own major version, else of the next one up: older ones refuse it.
    fn matching_client(&self) -> Result<Binaries> {
        let installed = binaries::installed("pg_dump");
        let Some(any) = installed.first() else {
            bail!("pg_dump is not installed; run `{}`", binaries::install_command(None));
        };
        let version = self.ask(any, "SHOW server_version_num")?.parse::<u32>()? / 10_000;
        installed.into_iter().rfind(|client| client.major_version >= version).with_context(|| {
            format!(
                "the server is Postgres {version} and every pg_dump here is older; run `{}`",
                binaries::install_command(Some(version))
            )
        })
    }

    fn ask(&self, binaries: &Binaries, sql: &str) -> Result<String> {
        let mut psql = self.client(binaries, "psql");
        Ok(run(psql.args(["--no-psqlrc", "--no-align", "--tuples-only", "--command", sql]))?.trim().into())
    }

    fn client(&self, binaries: &Binaries, name: &str) -> Command {
        let mut command = binaries.program(name);
        command.args(["--no-password", "--dbname", &self.url]);
        command.envs(self.password.as_ref().map(|password| ("PGPASSWORD", password)));
        command
    }
}

fn percent_decode(text: &str) -> String {
    let escaped = format!("={}", text.replace('+', "%2B").replace('&', "%26"));
    form_urlencoded::parse(escaped.as_bytes()).map(|(_, value)| value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_leaves_the_url_wherever_it_was() {
        let expected = Database {
            url: "postgres://me@db.example.com/ledger?sslmode=require&application_name=a%20b".into(),
            password: Some("p@ss+w&=rd".into()),
        };
        for url in [
            "postgres://me:p%40ss+w&=rd@db.example.com/ledger?sslmode=require&application_name=a%20b",
            "postgres://me@db.example.com/ledger?ssl-mode=require&password=p@ss%2Bw%26%3Drd\
             &statement-cache-capacity=0&application_name=a+b",
        ] {
            assert_eq!(Database::parse(url).unwrap(), expected);
        }
    }
}
