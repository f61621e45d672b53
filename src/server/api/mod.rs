//! The REST API: a file per resource. Handlers extract, call one function and return.

mod batches;
mod components;
pub mod csv;
mod document;
pub mod extract;
mod operation;
mod sessions;
mod usage;

// The organisation.
mod audit;
mod coverage;
mod logins;
mod me;
mod organisation;
mod repairs;
mod teams;
mod tokens;
mod users;

// Money.
mod budgets;
mod digests;
mod exports;
mod months;
mod prices;
mod reports;
mod seats;

use axum::Router;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::App;

pub type Routes = OpenApiRouter<App>;

fn routes() -> (Router<App>, OpenApi) {
    let resources = [
        batches::routes(),
        usage::routes(),
        sessions::routes(),
        components::routes(),
        me::routes(),
        logins::routes(),
        tokens::routes(),
        users::routes(),
        teams::routes(),
        organisation::routes(),
        prices::routes(),
        seats::routes(),
        months::routes(),
        reports::routes(),
        budgets::routes(),
        digests::routes(),
        exports::routes(),
        coverage::routes(),
        repairs::routes(),
        audit::routes(),
        operation::routes(),
    ];
    let (router, paths) =
        resources.into_iter().fold(Routes::with_openapi(document::start()), Routes::merge).split_for_parts();
    (router, document::finish(paths))
}

/// The OpenAPI document, made from the same registrations as the router.
pub fn document() -> OpenApi {
    routes().1
}

pub fn router() -> Router<App> {
    let (router, document) = routes();
    // Without this the page would send the document's address to an online validator.
    let offline = Config::from("/openapi.json").validator_url("none");
    router.merge(SwaggerUi::new("/docs").url("/openapi.json", document).config(offline))
}
