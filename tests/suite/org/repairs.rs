use super::*;
use crate::support::{batch, request};

const OTHER_DEVICE: &str = "00000000-0000-4000-8000-000000000002";

/// Outputs are powers of two, so a sum says which rows count.
fn ledger() -> (Server, String) {
    let server = Server::start();
    let (dev, lead) = (server.token(DEV, "member"), server.token(LEAD, "lead"));
    server.push(&dev, &[request("a", "2026-01-15T12:00:00Z", 1), request("b", "2026-02-01T00:00:00Z", 2)]);
    let mut hobby = batch("ses_2", "hobby", &[request("c", "2026-01-15T12:00:00Z", 4)]);
    hobby["device"]["id"] = OTHER_DEVICE.into();
    server.push_batch(&dev, &hobby);
    server.push_batch(&lead, &batch("ses_3", "hobby", &[request("d", "2026-01-15T12:00:00Z", 8)]));
    (server, dev)
}

#[test]
fn rows_are_voided_by_user_device_project_and_time_and_can_be_counted_again() {
    let (server, _) = ledger();
    for (mut repair, voided) in [
        (json!({ "user": DEV }), 7_u32),
        (json!({ "device": OTHER_DEVICE }), 4),
        (json!({ "project": "hobby" }), 12),
        (json!({ "project": "hobby", "user": LEAD }), 8),
        (json!({ "user": DEV, "ending_at": "2026-02-01" }), 5),
        (json!({ "user": DEV, "starting_at": "2026-02-01T00:00:00Z" }), 2),
        (json!({ "project": "unheard-of" }), 0),
    ] {
        for (action, left) in [("void", 15 - voided), ("unvoid", 15)] {
            repair["action"] = action.into();
            assert_eq!(server.post("/v1/repairs", repair.clone())["rows"], voided.count_ones(), "{repair}");
            assert_eq!(server.totals("")["output_tokens"], left, "{repair}");
        }
    }
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn voided_and_reassigned_rows_stay_so_when_sent_again() {
    let (server, dev) = ledger();
    server.post("/v1/repairs", json!({ "action": "void", "user": DEV, "starting_at": "2026-02-01" }));
    server.post(
        "/v1/repairs",
        json!({ "action": "reassign", "project": "example.com/acme/shop", "to_user": LEAD }),
    );
    let again = server
        .push(&dev, &[request("a", "2026-01-15T12:00:00Z", 100), request("b", "2026-02-01T00:00:00Z", 200)]);
    assert_eq!(again["duplicates"], 2);
    assert_eq!(server.by("user", "output_tokens"), json!({ DEV: 4, LEAD: 9 }));
    let entries = server.rows("/v1/audit?action=repair");
    assert_eq!(
        (&entries[0]["action"], &entries[0]["detail"]["rows"]),
        (&json!("repair.reassign"), &json!(1))
    );
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn a_repair_that_is_vague_or_misspelt_touches_nothing() {
    let (server, _) = ledger();
    for (repair, status) in [
        (json!({ "action": "void" }), 400),
        (json!({ "action": "void", "user": DEV, "projcet": "hobby" }), 400),
        (json!({ "action": "void", "user": DEV, "starting_at": "last week" }), 400),
        (json!({ "action": "void", "user": DEV, "to_user": LEAD }), 400),
        (json!({ "action": "reassign", "user": DEV }), 400),
        (json!({ "action": "reassign", "user": DEV, "to_user": "typo@example.com" }), 404),
        (json!({ "action": "void", "device": uuid::Uuid::nil() }), 404),
    ] {
        as_admin(&server, "POST", "/v1/repairs", repair).problem(status);
    }
    assert_eq!(server.by("user", "output_tokens"), json!({ DEV: 7, LEAD: 8 }));
}
