//! The OpenID Connect code flow with PKCE. Every call here blocks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use url::Url;

use super::redirects::CALLBACK_PATH;
use super::settings::{self, SignInSettings};
use crate::outbound;
use crate::server::{Settings, secret};

const TIMEOUT: Duration = Duration::from_secs(15);

/// The secrets of one sign-in.
#[derive(Clone, Serialize, Deserialize)]
pub struct Challenge {
    pub state: String,
    nonce: String,
    verifier: String,
}

impl Challenge {
    pub fn generate() -> crate::server::Result<Self> {
        Ok(Self { state: secret::generate()?, nonce: secret::generate()?, verifier: secret::generate()? })
    }
}

/// What the provider says of a person.
pub struct Person {
    pub email: Option<String>,
    pub email_verified: Option<bool>,
    pub name: Option<String>,
    pub groups: Option<Vec<String>>,
}

impl Person {
    fn from_claims(claims: &Value, groups_claim: &str) -> Self {
        let text = |claim: &Value| claim.as_str().map(str::to_owned);
        let groups = match &claims[groups_claim] {
            Value::Array(groups) => Some(groups.iter().filter_map(text).collect()),
            single => text(single).map(|group| vec![group]),
        };
        let email_verified = claims["email_verified"].as_bool();
        Self { email: text(&claims["email"]), email_verified, name: text(&claims["name"]), groups }
    }

    /// An address and whether it is verified always come from the same answer.
    fn completed_by(self, other: Self) -> Self {
        let (email, email_verified) =
            match other.email.is_some() && (self.email.is_none() || self.email_verified.is_none()) {
                true => (other.email, other.email_verified),
                false => (self.email, self.email_verified),
            };
        Self { email, email_verified, name: self.name.or(other.name), groups: self.groups.or(other.groups) }
    }
}

/// Claims beyond the standard ones, among which is the one for groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

pub struct Provider {
    client: CoreClient<
        EndpointSet,
        EndpointNotSet,
        EndpointNotSet,
        EndpointNotSet,
        EndpointMaybeSet,
        EndpointMaybeSet,
    >,
    settings: SignInSettings,
}

impl Provider {
    /// Asked afresh each time, so that the provider's new keys hold at once and its absence never stops a start.
    pub fn discover(server: &Settings) -> Result<Self> {
        let settings = server.sign_in.clone();
        let configured = settings
            .oidc_issuer
            .as_ref()
            .zip(settings.oidc_client_id.clone())
            .zip(server.public_url.as_ref());
        let ((issuer, client_id), public_url) = configured.context("no provider is configured")?;
        let metadata = CoreProviderMetadata::discover(issuer, &send)
            .context("cannot read the provider's configuration")?;
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let secret = settings::client_secret().map(ClientSecret::new);
        let client = CoreClient::from_provider_metadata(metadata, ClientId::new(client_id), secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(RedirectUrl::from_url(public_url.join(CALLBACK_PATH)?));
        Ok(Self { client, settings })
    }

    pub fn authorization_url(&self, challenge: &Challenge) -> Url {
        let Challenge { state, nonce, verifier } = challenge.clone();
        let further = self.settings.oidc_scopes.iter().flat_map(|scopes| scopes.split_whitespace());
        let flow = CoreAuthenticationFlow::AuthorizationCode;
        let request = self.client.authorize_url(flow, || CsrfToken::new(state), || Nonce::new(nonce));
        request
            .add_scopes(["email", "profile"].into_iter().chain(further).map(|scope| Scope::new(scope.into())))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
                verifier,
            )))
            .url()
            .0
    }

    pub fn identify(&self, code: String, challenge: Challenge) -> Result<Person> {
        let exchange = self.client.exchange_code(AuthorizationCode::new(code))?;
        let tokens = exchange.set_pkce_verifier(PkceCodeVerifier::new(challenge.verifier)).request(&send);
        let tokens = tokens.context("cannot exchange the code; check the client's id and secret")?;
        // Read again, this time keeping the claims that the standard does not name.
        let id_token: IdToken<
            OtherClaims,
            CoreGenderClaim,
            CoreJweContentEncryptionAlgorithm,
            CoreJwsSigningAlgorithm,
        > = tokens.id_token().context("the provider sent no ID token")?.to_string().parse()?;
        let claims = id_token.claims(&self.client.id_token_verifier(), &Nonce::new(challenge.nonce));
        let claims = claims.context("the ID token is not valid")?;
        let person = Person::from_claims(&json!(claims), &self.settings.oidc_groups_claim);
        let is_complete = person.email.is_some()
            && (person.email_verified.is_some() || self.settings.oidc_trust_email)
            && (person.groups.is_some() || self.settings.oidc_teams.is_empty());
        if is_complete || self.client.user_info_url().is_none() {
            return Ok(person);
        }
        // The standard lets a provider keep all but the subject out of the ID token.
        let request = self.client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()))?;
        let more: UserInfoClaims<OtherClaims, CoreGenderClaim> =
            request.request(&send).context("cannot read the person's claims")?;
        Ok(person.completed_by(Person::from_claims(&json!(more), &self.settings.oidc_groups_claim)))
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unreachable(#[from] anyhow::Error);

/// Follows no redirect, which could carry the client's secret elsewhere.
fn send(request: HttpRequest) -> Result<HttpResponse, Unreachable> {
    let exchange = || {
        let url = Url::parse(&request.uri().to_string())?;
        ensure!(outbound::is_private(&url), "the provider names an address without https");
        let agent = outbound::client(&url, TIMEOUT);
        let answer = match request.body().is_empty() {
            true => agent.run(agent.configure_request(request.map(drop)).max_redirects(0).build()),
            false => agent.run(agent.configure_request(request).max_redirects(0).build()),
        };
        let (parts, mut body) = answer?.into_parts();
        Ok(HttpResponse::from_parts(parts, body.read_to_vec()?))
    };
    exchange().map_err(Unreachable)
}
