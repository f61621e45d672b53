use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Format, Output, download_fields};
use super::extract::Query;
use crate::protocol::Page;
use crate::server::org::Admin;
use crate::server::org::audit::{self, AuditEntry, AuditFilter};
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_audit_entries))
}

/// The audit log
///
/// Every change by an admin, and every API token made or revoked and device approved by anyone.
#[utoipa::path(get, path = "/v1/audit", tag = "Repair and audit", params(AuditFilter, Paging, Output),
    responses((status = OK, description = "Newest first.", content(
        (Page<AuditEntry, Count> = "application/json", example = json!({
            "data": [{
                "id": 7, "at": "2026-12-01T10:00:00Z", "actor": "admin@example.com", "action": "user.update",
                "detail": { "user": "lead@example.com", "role": "lead" }
            }],
            "totals": { "count": 1 }, "has_more": false, "next_page": null
        })),
        (String = "text/csv"),
    ))),
)]
async fn list_audit_entries(
    State(app): State<App>,
    admin: Admin,
    Query((filter, paging, output)): Query<(AuditFilter, Paging, Output)>,
) -> Result<Response> {
    match output.format {
        Format::Json => Ok(Json(audit::list(&app, &admin, &filter, &paging).await?).into_response()),
        Format::Csv => {
            let entries = audit::stream(&app, &admin, &filter)?;
            download_fields("audit", &["id", "at", "actor", "action", "detail"], entries).await
        }
    }
}
