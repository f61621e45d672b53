//! What the OpenAPI document says beyond each handler's own annotation.

use utoipa::OpenApi as _;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, ResponseBuilder};

use super::csv::Format;
use crate::protocol::usage::{Arrival, Billing, BucketWidth, Dimension, Measures, PriceSource};
use crate::protocol::{ComponentHarness, Problem};
use crate::server::error::PROBLEM_TYPE;

/// Any call can be refused in these ways.
const PROBLEMS: [(&str, &str, &str); 8] = [
    ("400", "Invalid", "A parameter or field is unknown or wrong. `detail` names it."),
    ("401", "Unauthenticated", "The token is missing, expired or revoked."),
    ("403", "Forbidden", "The user's role or the token's scopes do not allow this."),
    ("404", "NotFound", "There is no such thing."),
    ("409", "Conflict", "This clashes with what is stored."),
    ("413", "TooLarge", "The request passed a limit, which `detail` names."),
    ("429", "Throttled", "Too many requests. Wait for `Retry-After` seconds."),
    ("503", "Unavailable", "Postgres is away or busy. Wait for `Retry-After` seconds."),
];

// Schemas that only parameters or hand-written schemas refer to are not found by themselves.
#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "tollbook"),
    security(("token" = [])),
    components(schemas(
        Problem, Measures, Dimension, BucketWidth, Billing, PriceSource, Arrival, ComponentHarness, Format
    ))
)]
struct Document;

pub fn start() -> OpenApi {
    Document::openapi()
}

pub fn finish(mut document: OpenApi) -> OpenApi {
    let components = document.components.get_or_insert_default();
    let bearer = HttpBuilder::new()
        .scheme(HttpAuthScheme::Bearer)
        .bearer_format("JWT")
        .description(Some("From `tollbook-server token create`, `POST /v1/tokens` or the dashboard."));
    components.add_security_scheme("token", SecurityScheme::Http(bearer.build()));
    for (_, name, description) in PROBLEMS {
        let content = Content::new(Some(Ref::from_schema_name("Problem")));
        let response = ResponseBuilder::new().description(description).content(PROBLEM_TYPE, content);
        components.responses.insert(name.into(), response.into());
    }
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]
            .into_iter()
            .flatten()
        {
            for (status, name, _) in PROBLEMS {
                let problem = RefOr::Ref(Ref::from_response_name(name));
                operation.responses.responses.entry(status.into()).or_insert(problem);
            }
        }
    }
    document
}
