//! The servers that this person has signed in to, and their tokens.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Uploader;
use super::folders::{read_if_present, write_private};
use super::workspaces::Workspaces;

pub const NOT_SIGNED_IN: &str =
    "not signed in: run `tollbook login URL`, or set TOLLBOOK_URL and TOLLBOOK_TOKEN";

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub server: Url,
    pub token: String,
    /// The person allowed the token to cross a network unencrypted.
    pub allow_http: bool,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// Issued to this machine alone.
    Browser,
    /// Given to `login`, and perhaps in use elsewhere too.
    Pasted,
    Variables,
    /// A server in this same process, whose port may differ from run to run.
    Local,
}

impl Login {
    /// How to replace its token. The variables would hide a new login.
    pub fn remedy(&self) -> String {
        let sign_in = format!("run `tollbook login {}`", self.server);
        match self.origin {
            Origin::Variables => {
                format!("put a new one in TOLLBOOK_TOKEN, or unset it and TOLLBOOK_URL and {sign_in}")
            }
            _ => sign_in,
        }
    }
}

/// A server's address as people type it, in the one form that is compared and stored.
pub fn server_url(text: &str) -> anyhow::Result<Url> {
    let text = text.trim();
    let complete = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let mut url = Url::parse(&complete)
        .context("the server's address is not a URL such as https://tollbook.example.com")?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "the server's address must start with https:// or http://"
    );
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none(),
        "the server's address must hold no user name, password or query"
    );
    url.set_fragment(None);
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

pub fn saved(path: &Path) -> anyhow::Result<Vec<Login>> {
    let Some(text) = read_if_present(path)? else { return Ok(Vec::new()) };
    // The parser's own message may quote a token.
    serde_json::from_str(&text)
        .ok()
        .with_context(|| format!("{} is damaged: delete it and run `tollbook login URL`", path.display()))
}

/// Replaces or, given `None`, forgets the login for `server`.
pub fn save(path: &Path, server: &Url, login: Option<&Login>) -> anyhow::Result<()> {
    let mut logins = saved(path)?;
    logins.retain(|other| other.server != *server);
    logins.extend(login.cloned());
    write_private(path, &serde_json::to_vec_pretty(&logins)?)
}

impl Uploader {
    /// The logins in force, which may be none.
    pub(super) fn logins(&self) -> anyhow::Result<Vec<Login>> {
        if let Some(local) = &self.local {
            return Ok(vec![local.clone()]);
        }
        let token = self.environment.text("TOLLBOOK_TOKEN");
        let Some(address) = self.environment.text("TOLLBOOK_URL") else {
            ensure!(token.is_none(), "TOLLBOOK_TOKEN is set but TOLLBOOK_URL is not: set both or neither");
            return saved(&self.folders.logins());
        };
        let server = server_url(&address).context("cannot use TOLLBOOK_URL")?;
        let Some(token) = token else {
            let mut logins = saved(&self.folders.logins())?;
            logins.retain(|login| login.server == server);
            return Ok(logins);
        };
        let allow_http = self.environment.text("TOLLBOOK_ALLOW_HTTP").is_some_and(|value| value == "1");
        Ok(vec![Login { server, token: token.trim().into(), allow_http, origin: Origin::Variables }])
    }

    /// The login for `server`, which need not be named where there is only one.
    pub(super) fn login_for(&self, server: Option<&Url>) -> anyhow::Result<Login> {
        let mut logins = self.logins()?;
        logins.retain(|login| server.is_none_or(|server| login.server == *server));
        let servers: Vec<_> = logins.iter().map(|login| login.server.as_str()).collect();
        ensure!(logins.len() < 2, "choose a server with --server: {}", servers.join(" or "));
        logins.pop().context(NOT_SIGNED_IN)
    }

    /// Each server has its own store, so what was read for one can never reach another.
    pub(super) fn store_path(&self, login: &Login) -> PathBuf {
        let name = match login.origin {
            Origin::Local => "local".to_owned(),
            Origin::Browser | Origin::Pasted | Origin::Variables => {
                let id = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_URL, login.server.as_str().as_bytes());
                id.simple().to_string()
            }
        };
        self.folders.state.join(format!("{name}.db"))
    }

    /// Refuses to guess which of two servers should get the projects that no workspace claims.
    pub(super) fn ensure_one_default<'a>(
        &self,
        workspaces: &Workspaces,
        servers: impl Iterator<Item = &'a Url>,
    ) -> anyhow::Result<()> {
        let mut defaults = servers.filter(|server| !workspaces.names(server));
        if let (Some(one), Some(other)) = (defaults.next(), defaults.next()) {
            bail!(
                "both {one} and {other} would get every project: give one of them its directories in {}, \
                 or run `tollbook logout {one}`",
                self.folders.workspaces().display()
            );
        }
        Ok(())
    }
}
