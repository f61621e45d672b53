use std::str::FromStr;

use clap::builder::BoolishValueParser;
use openidconnect::IssuerUrl;

use super::attempts::Attempts;
use crate::outbound;

/// Not a flag, which every user of the machine could read.
const SECRET_VARIABLE: &str = "TOLLBOOK_OIDC_CLIENT_SECRET";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Sign-in")]
pub struct SignInSettings {
    /// An OpenID Connect provider. The client's secret is read from TOLLBOOK_OIDC_CLIENT_SECRET
    #[arg(long, env = "TOLLBOOK_OIDC_ISSUER", value_name = "URL", value_parser = issuer)]
    #[arg(requires_all = ["oidc_client_id", "public_url"])]
    pub oidc_issuer: Option<IssuerUrl>,

    /// This server's id at the provider
    #[arg(long, env = "TOLLBOOK_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    pub oidc_client_id: Option<String>,

    /// Email domains whose people may sign in, and become users by it [default: only existing users]
    #[arg(long, env = "TOLLBOOK_OIDC_DOMAINS", value_name = "DOMAIN", value_delimiter = ',')]
    pub oidc_domains: Vec<String>,

    /// Puts a group's people in a team when they sign in. The first match wins
    #[arg(long, env = "TOLLBOOK_OIDC_TEAMS", value_name = "GROUP=TEAM", value_delimiter = ',')]
    pub oidc_teams: Vec<GroupTeam>,

    /// The claim that lists a person's groups
    #[arg(long, env = "TOLLBOOK_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups")]
    pub oidc_groups_claim: String,

    /// Scopes to ask for beside openid, email and profile
    #[arg(long, env = "TOLLBOOK_OIDC_SCOPES", value_name = "SCOPE", value_delimiter = ',')]
    pub oidc_scopes: Vec<String>,

    /// Take an address as verified when the provider does not say. Only where people cannot choose their own
    #[arg(long, env = "TOLLBOOK_OIDC_TRUST_EMAIL", value_parser = BoolishValueParser::new())]
    pub oidc_trust_email: bool,

    /// Sign-in attempts a minute from one address
    #[arg(long, env = "TOLLBOOK_SIGN_IN_LIMIT", value_name = "N", default_value = "2000")]
    pub sign_in_limit: Attempts,

    /// How many reverse proxies stand before this server, each adding to X-Forwarded-For
    #[arg(long, env = "TOLLBOOK_PROXIES", value_name = "N", default_value_t = 0)]
    pub proxies: usize,
}

pub(super) fn client_secret() -> Option<String> {
    std::env::var(SECRET_VARIABLE)
        .ok()
        .map(|secret| secret.trim().to_owned())
        .filter(|secret| !secret.is_empty())
}

fn issuer(text: &str) -> anyhow::Result<IssuerUrl> {
    let issuer = IssuerUrl::new(text.trim().trim_end_matches("/.well-known/openid-configuration").into())?;
    anyhow::ensure!(outbound::is_private(issuer.url()), "the provider must be reached over https");
    Ok(issuer)
}

#[derive(Clone)]
pub struct GroupTeam {
    pub group: String,
    pub team: String,
}

impl FromStr for GroupTeam {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.rsplit_once('=').map(|(group, team)| (group.trim(), team.trim())) {
            Some((group, team)) if !group.is_empty() && !team.is_empty() => {
                Ok(Self { group: group.into(), team: team.into() })
            }
            _ => Err("write it as GROUP=TEAM"),
        }
    }
}
