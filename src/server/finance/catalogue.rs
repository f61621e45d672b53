//! Replacing the catalogue of list prices without a new release.

use std::io::Read;
use std::time::Duration;

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytes;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use url::Url;
use utoipa::ToSchema;

use super::restatements::Extent;
use super::{PriceChange, current_book};
use crate::outbound;
use crate::protocol::limits::BODY_BYTES;
use crate::server::org::{Admin, Caller, Scope};
use crate::server::pricing::Catalogue;
use crate::server::{App, Error, Result};

const DOWNLOAD_TIME: Duration = Duration::from_secs(60);

/// The catalogue in use.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct CatalogueInUse {
    /// Whether it is the one built into the server.
    pub bundled: bool,
    pub models: usize,
    pub sha256: Option<String>,
    /// Where it was fetched from, without credentials or query.
    pub url: Option<String>,
    pub loaded_at: Option<Timestamp>,
}

pub async fn show(app: &App, caller: &Caller) -> Result<CatalogueInUse> {
    caller.require(Scope::ReadAll)?;
    let models = current_book(app).await?.catalogue.models();
    let stored = sqlx::query_as::<_, (_, _, jiff_sqlx::Timestamp)>(
        "select sha256, url, loaded_at from price_catalogue",
    );
    Ok(match stored.fetch_optional(&app.database.main).await? {
        Some((sha256, url, at)) => {
            CatalogueInUse { bundled: false, models, sha256, url, loaded_at: Some(at.into()) }
        }
        None => CatalogueInUse { bundled: true, models, ..CatalogueInUse::default() },
    })
}

pub async fn upload(app: &App, admin: &Admin, file: Vec<u8>) -> Result<CatalogueInUse> {
    install(app, admin, file, None).await
}

pub async fn fetch(app: &App, admin: &Admin, url: Url) -> Result<CatalogueInUse> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::invalid("`url` must start with https:// or http://"));
    }
    let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
    let file = tokio::task::spawn_blocking(move || download(&url)).await.context("the download stopped")?;
    let file = file
        .map_err(|cause| Error::Invalid(format!("cannot fetch {shown}: {cause}; upload the file instead")))?;
    install(app, admin, file, Some(shown)).await
}

/// Goes back to the bundled catalogue.
pub async fn remove(app: &App, admin: &Admin) -> Result<()> {
    let mut change = PriceChange::begin(app, admin, "catalogue", "delete").await?;
    let removing = sqlx::query_scalar::<_, String>("delete from price_catalogue returning sha256");
    let sha256 = removing.fetch_optional(&mut *change.transaction).await?;
    let sha256 = sha256.ok_or_else(|| Error::NotFound("the bundled catalogue is already in use".into()))?;
    change.restate(None, Extent { unpriced_only: true, ..Extent::default() }).await?;
    change.commit(json!({ "sha256": sha256 })).await
}

async fn install(app: &App, admin: &Admin, file: Vec<u8>, url: Option<String>) -> Result<CatalogueInUse> {
    let content = tokio::task::spawn_blocking(move || validate(&file)).await.context("the check stopped")?;
    let content = content.map_err(|cause| {
        Error::Invalid(format!("this is not a catalogue in version 2 of the genai-prices format: {cause:#}"))
    })?;
    let sha256 = hex::encode(Sha256::digest(&content));
    let mut change = PriceChange::begin(app, admin, "catalogue", "update").await?;
    sqlx::query("delete from price_catalogue").execute(&mut *change.transaction).await?;
    let inserting = sqlx::query("insert into price_catalogue (sha256, content, url) values ($1, $2, $3)");
    inserting.bind(&sha256).bind(content).bind(&url).execute(&mut *change.transaction).await?;
    change.restate(None, Extent { unpriced_only: true, ..Extent::default() }).await?;
    change.commit(json!({ "sha256": sha256, "url": url })).await?;
    show(app, admin).await
}

/// Returns the file as UTF-8.
fn validate(file: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    DecodeReaderBytes::new(file).read_to_end(&mut content)?;
    anyhow::ensure!(Catalogue::from_json(&content)?.models() > 0, "it lists no models");
    Ok(content)
}

fn download(url: &Url) -> anyhow::Result<Vec<u8>> {
    let mut answer = outbound::client(url, DOWNLOAD_TIME).get(url.as_str()).call()?;
    anyhow::ensure!(answer.status().is_success(), "it answered {}", answer.status());
    Ok(answer.body_mut().with_config().limit(BODY_BYTES as u64).read_to_vec()?)
}
