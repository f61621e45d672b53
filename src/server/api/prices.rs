use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use url::Url;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, fetch_page_or_csv, page_or_csv};
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::protocol::usage::{Measures, UsageRow};
use crate::server::finance::catalogue::{self, CatalogueInUse};
use crate::server::finance::explain::{self, Explanation, PriceQuestion};
use crate::server::finance::restatements::{self, Extent, Restatement};
use crate::server::finance::terms;
use crate::server::ledger::query::Filter;
use crate::server::org::{Admin, Caller};
use crate::server::paging::{Count, List, Paging};
use crate::server::pricing::terms::{Alias, ContractPrice, Discount};
use crate::server::{App, Result};

const PRICE_COLUMNS: &[&str] = &[
    "id",
    "model",
    "provider",
    "service_tier",
    "since",
    "until",
    "usd_per_mtok.uncached_input",
    "usd_per_mtok.cache_read",
    "usd_per_mtok.cache_write_5m",
    "usd_per_mtok.cache_write_1h",
    "usd_per_mtok.output",
    "usd_per_mtok.reasoning",
    "usd_per_web_search",
    "long_context",
];

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_prices, create_price))
        .routes(routes!(replace_price, delete_price))
        .routes(routes!(list_discounts, create_discount))
        .routes(routes!(replace_discount, delete_discount))
        .routes(routes!(list_aliases, create_alias))
        .routes(routes!(replace_alias, delete_alias))
        .routes(routes!(explain_price))
        .routes(routes!(list_unpriced_models))
        .routes(routes!(get_catalogue, upload_catalogue, delete_catalogue))
        .routes(routes!(fetch_catalogue))
        .routes(routes!(list_restatements, create_restatement))
}

/// List contract prices
#[utoipa::path(get, path = "/v1/prices", tag = "Prices", params(Paging, Output),
    responses((status = OK, description = "The contract prices.", content(
        (Page<ContractPrice, Count> = "application/json"), (String = "text/csv"),
    ))))]
async fn list_prices(
    State(app): State<App>,
    caller: Caller,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    let prices = terms::list::<ContractPrice>(&app, &caller).await?;
    page_or_csv("prices", PRICE_COLUMNS, prices, &paging, output).await
}

/// Add a contract price
///
/// The requests that it applies to are restated in the background, except in closed months.
#[utoipa::path(post, path = "/v1/prices", tag = "Prices", request_body = ContractPrice,
    responses((status = CREATED, description = "As stored.", body = ContractPrice)))]
async fn create_price(
    State(app): State<App>,
    admin: Admin,
    Body(price): Body<ContractPrice>,
) -> Result<(StatusCode, Json<ContractPrice>)> {
    Ok((StatusCode::CREATED, Json(terms::create(&app, &admin, price).await?)))
}

/// Change a contract price
#[utoipa::path(put, path = "/v1/prices/{id}", tag = "Prices", params(("id" = i32, Path)), request_body = ContractPrice,
    responses((status = OK, description = "As stored.", body = ContractPrice)))]
async fn replace_price(
    State(app): State<App>,
    admin: Admin,
    Path(id): Path<i32>,
    Body(price): Body<ContractPrice>,
) -> Result<Json<ContractPrice>> {
    terms::replace(&app, &admin, id, price).await.map(Json)
}

/// Delete a contract price
///
/// Requests are restated as if it had never applied. To end it on a day, give it an `until` instead.
#[utoipa::path(delete, path = "/v1/prices/{id}", tag = "Prices", params(("id" = i32, Path)),
    responses((status = NO_CONTENT, description = "Deleted.")))]
async fn delete_price(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    terms::delete::<ContractPrice>(&app, &admin, id).await.map(|()| StatusCode::NO_CONTENT)
}

/// List discounts
#[utoipa::path(get, path = "/v1/discounts", tag = "Prices", params(Paging, Output),
    responses((status = OK, description = "The discounts.", content(
        (Page<Discount, Count> = "application/json"), (String = "text/csv"),
    ))))]
async fn list_discounts(
    State(app): State<App>,
    caller: Caller,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    let discounts = terms::list::<Discount>(&app, &caller).await?;
    let columns = &["id", "provider", "model", "percent", "since", "until"];
    page_or_csv("discounts", columns, discounts, &paging, output).await
}

/// Add a discount
///
/// The requests that it applies to are restated in the background, except in closed months.
#[utoipa::path(post, path = "/v1/discounts", tag = "Prices", request_body = Discount,
    responses((status = CREATED, description = "As stored.", body = Discount)))]
async fn create_discount(
    State(app): State<App>,
    admin: Admin,
    Body(discount): Body<Discount>,
) -> Result<(StatusCode, Json<Discount>)> {
    Ok((StatusCode::CREATED, Json(terms::create(&app, &admin, discount).await?)))
}

/// Change a discount
#[utoipa::path(put, path = "/v1/discounts/{id}", tag = "Prices", params(("id" = i32, Path)), request_body = Discount,
    responses((status = OK, description = "As stored.", body = Discount)))]
async fn replace_discount(
    State(app): State<App>,
    admin: Admin,
    Path(id): Path<i32>,
    Body(discount): Body<Discount>,
) -> Result<Json<Discount>> {
    terms::replace(&app, &admin, id, discount).await.map(Json)
}

/// Delete a discount
///
/// Requests are restated as if it had never applied. To end it on a day, give it an `until` instead.
#[utoipa::path(delete, path = "/v1/discounts/{id}", tag = "Prices", params(("id" = i32, Path)),
    responses((status = NO_CONTENT, description = "Deleted.")))]
async fn delete_discount(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    terms::delete::<Discount>(&app, &admin, id).await.map(|()| StatusCode::NO_CONTENT)
}

/// List aliases
#[utoipa::path(get, path = "/v1/aliases", tag = "Prices", params(Paging, Output),
    responses((status = OK, description = "The aliases.", content(
        (Page<Alias, Count> = "application/json"), (String = "text/csv"),
    ))))]
async fn list_aliases(
    State(app): State<App>,
    caller: Caller,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    let aliases = terms::list::<Alias>(&app, &caller).await?;
    let columns = &["id", "recorded_model", "provider", "model"];
    page_or_csv("aliases", columns, aliases, &paging, output).await
}

/// Add an alias
///
/// Its requests take the real model's name, and outside closed months its price.
#[utoipa::path(post, path = "/v1/aliases", tag = "Prices", request_body = Alias,
    responses((status = CREATED, description = "As stored.", body = Alias)))]
async fn create_alias(
    State(app): State<App>,
    admin: Admin,
    Body(alias): Body<Alias>,
) -> Result<(StatusCode, Json<Alias>)> {
    Ok((StatusCode::CREATED, Json(terms::create(&app, &admin, alias).await?)))
}

/// Change an alias
#[utoipa::path(put, path = "/v1/aliases/{id}", tag = "Prices", params(("id" = i32, Path)), request_body = Alias,
    responses((status = OK, description = "As stored.", body = Alias)))]
async fn replace_alias(
    State(app): State<App>,
    admin: Admin,
    Path(id): Path<i32>,
    Body(alias): Body<Alias>,
) -> Result<Json<Alias>> {
    terms::replace(&app, &admin, id, alias).await.map(Json)
}

/// Delete an alias
///
/// Its requests are restated under their recorded id.
#[utoipa::path(delete, path = "/v1/aliases/{id}", tag = "Prices", params(("id" = i32, Path)),
    responses((status = NO_CONTENT, description = "Deleted.")))]
async fn delete_alias(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    terms::delete::<Alias>(&app, &admin, id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Explain a price
///
/// The rates that apply to a model at some time, and where they come from.
#[utoipa::path(get, path = "/v1/prices/explanation", tag = "Prices", params(PriceQuestion),
    responses((status = OK, description = "The price and its reasons.", body = Explanation)))]
async fn explain_price(
    State(app): State<App>,
    caller: Caller,
    Query((question,)): Query<(PriceQuestion,)>,
) -> Result<Json<Explanation>> {
    explain::explain(&app, &caller, &question).await.map(Json)
}

/// List unpriced models
///
/// Usage with no price, by `provider`, `recorded_model` and `model`.
#[utoipa::path(get, path = "/v1/prices/unpriced", tag = "Prices", params(Filter, Paging, Output),
    responses((status = OK, description = "The most tokens first.", content(
        (Page<UsageRow, Measures> = "application/json"), (String = "text/csv"),
    ))))]
async fn list_unpriced_models(
    State(app): State<App>,
    caller: Caller,
    Query((filter, paging, output)): Query<(Filter, Paging, Output)>,
) -> Result<Response> {
    let fetch = async |paging| explain::unpriced(&app, &caller, &filter, &paging).await;
    fetch_page_or_csv(
        "unpriced",
        &["provider", "recorded_model", "model", "requests", "total_tokens"],
        paging,
        output,
        fetch,
    )
    .await
}

/// Show the catalogue in use
#[utoipa::path(get, path = "/v1/catalogue", tag = "Prices",
    responses((status = OK, description = "Where list prices come from.", body = CatalogueInUse)))]
async fn get_catalogue(State(app): State<App>, caller: Caller) -> Result<Json<CatalogueInUse>> {
    catalogue::show(&app, &caller).await.map(Json)
}

/// Upload a catalogue
///
/// It prices new requests and unpriced ones. The rest keep their prices until something restates them.
#[utoipa::path(put, path = "/v1/catalogue", tag = "Prices",
    request_body(content = Vec<Object>, description = "Version 2 of the genai-prices data file."),
    responses((status = OK, description = "It is now in use.", body = CatalogueInUse)))]
async fn upload_catalogue(State(app): State<App>, admin: Admin, file: Bytes) -> Result<Json<CatalogueInUse>> {
    catalogue::upload(&app, &admin, file.into()).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CatalogueAddress {
    url: Url,
}

/// Fetch a catalogue
///
/// The server downloads the file once, and uses it as if it had been uploaded.
#[utoipa::path(post, path = "/v1/catalogue/fetch", tag = "Prices", request_body = CatalogueAddress,
    responses((status = OK, description = "It is now in use.", body = CatalogueInUse)))]
async fn fetch_catalogue(
    State(app): State<App>,
    admin: Admin,
    Body(address): Body<CatalogueAddress>,
) -> Result<Json<CatalogueInUse>> {
    catalogue::fetch(&app, &admin, address.url).await.map(Json)
}

/// Go back to the bundled catalogue
#[utoipa::path(delete, path = "/v1/catalogue", tag = "Prices",
    responses((status = NO_CONTENT, description = "The bundled catalogue is in use.")))]
async fn delete_catalogue(State(app): State<App>, admin: Admin) -> Result<StatusCode> {
    catalogue::remove(&app, &admin).await.map(|()| StatusCode::NO_CONTENT)
}

/// List restatements
///
/// They run in order, so every change has taken effect once the newest has a `finished_at`.
#[utoipa::path(get, path = "/v1/restatements", tag = "Prices", params(Paging),
    responses((status = OK, description = "Newest first.", body = Page<Restatement, Count>)))]
async fn list_restatements(
    State(app): State<App>,
    caller: Caller,
    Query((paging,)): Query<(Paging,)>,
) -> Result<Json<List<Restatement>>> {
    restatements::list(&app, &caller, &paging).await.map(Json)
}

/// Restate requests
///
/// Prices them again under today's catalogue and terms, except in closed months. Changes of terms do this
/// by themselves; ask for it after a catalogue has corrected a rate.
#[utoipa::path(post, path = "/v1/restatements", tag = "Prices", request_body = Extent,
    responses((status = ACCEPTED, description = "It will run in the background.", body = Restatement)))]
async fn create_restatement(
    State(app): State<App>,
    admin: Admin,
    Body(extent): Body<Extent>,
) -> Result<(StatusCode, Json<Restatement>)> {
    Ok((StatusCode::ACCEPTED, Json(restatements::request(&app, &admin, extent).await?)))
}
