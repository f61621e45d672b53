use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use utoipa_axum::routes;

use super::Routes;
use crate::protocol::{Batch, BatchAnswer, Request, Session};
use crate::server::org::Caller;
use crate::server::{App, Result, ledger};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(push_batch))
}

/// Push a batch
///
/// Stores usage as the token's user. A bad row costs only itself, and sending anything again is safe.
/// The body may be compressed with gzip or zstd. Unknown fields are ignored.
#[utoipa::path(post, path = "/v1/batches", tag = "Usage",
    request_body(content = inline(Batch<Session, Request>), example = json!({
        "device": { "id": "5d0c7a52-6f0e-4c57-9b1e-0a4f6f3f2b11" },
        "sessions": [{
            "id": "ses_1", "harness": "opencode", "started_at": "2026-12-01T10:00:00Z",
            "project": "example.com/acme/shop"
        }],
        "requests": [{
            "id": "any-stable-string", "session_id": "ses_1", "at": "2026-12-01T10:00:05Z",
            "provider": "anthropic", "model": "claude-sonnet-4-5",
            "tokens": { "uncached_input": 12, "cache_read": 30000, "cache_write_5m": 900, "output": 410 }
        }]
    })),
    responses((status = OK, description = "Stored, and already in every rollup.", body = BatchAnswer, example = json!({
        "accepted": 1, "corrected": 0, "duplicates": 0, "rejected": [], "received_through": 0
    }))),
)]
async fn push_batch(State(app): State<App>, caller: Caller, body: Bytes) -> Result<Json<BatchAnswer>> {
    ledger::ingest(&app, &caller, body).await.map(Json)
}
