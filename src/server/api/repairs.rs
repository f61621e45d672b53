use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::Routes;
use super::extract::Body;
use crate::server::org::Admin;
use crate::server::org::repairs::{self, Repair, RepairOutcome};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(repair_rows))
}

/// Void, unvoid or reassign rows
///
/// Answers when every total shows the change. It is safe to repeat, and rows that arrive later are not touched.
/// `GET /v1/audit?action=repair` lists past repairs.
#[utoipa::path(post, path = "/v1/repairs", tag = "Repair and audit",
    request_body(content = Repair, example = json!({
        "action": "void", "user": "dev@example.com", "project": "example.com/dev/hobby", "starting_at": "2026-12-01"
    })),
    responses((status = OK, description = "Done.", body = RepairOutcome, example = json!({ "rows": 412 }))),
)]
async fn repair_rows(
    State(app): State<App>,
    admin: Admin,
    Body(repair): Body<Repair>,
) -> Result<Json<RepairOutcome>> {
    repairs::run(&app, &admin, repair).await.map(Json)
}
