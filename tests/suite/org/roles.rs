//! Every route of the API document, called with every role and with none.

use std::collections::BTreeSet;

use super::*;

/// Each may do all that the one before may. None of them is a `device`.
const CALLERS: [&str; 5] = ["nobody", "member", "lead", "viewer", "admin"];

/// The least caller, and the routes that they may call.
const ROUTES: &[(&str, &[&str])] = &[
    ("nobody", &["GET /healthz", "GET /readyz", "POST /v1/logins", "POST /v1/logins/token"]),
    (
        "member",
        &[
            "POST /v1/batches",
            "GET /v1/{usage,components,sessions,sessions/:id}",
            "GET /v1/{me,organisation,users,users/:email,teams,memberships}",
            "GET /v1/{coverage,coverage/users,coverage/devices}",
            "GET /v1/{seats,months,prices/unpriced,reports/seats,reports/what-if,reports/caching}",
            "GET /v1/{budgets,budgets/:id,exports/focus,exports/ledger}",
            "POST /v1/logins/:user_code/{approve,deny}",
            "GET,POST /v1/tokens",
            "DELETE /v1/tokens/{:id,current}",
        ],
    ),
    (
        "viewer",
        &[
            "GET /metrics",
            "GET /v1/{prices,prices/explanation,discounts,aliases,catalogue,restatements,reports/costs}",
        ],
    ),
    (
        "admin",
        &[
            "PATCH /v1/organisation",
            "POST /v1/{users,roster,teams,memberships,repairs}",
            "PATCH,DELETE /v1/{users/:email,teams/:name,memberships/:id,budgets/:id}",
            "POST /v1/users/:email/{deactivate,reactivate}",
            "DELETE /v1/{users/:email/devices/:id,invitations/:email}",
            "GET,POST /v1/{invitations,digests}",
            "GET /v1/audit",
            "POST /v1/{prices,discounts,aliases,seats,restatements,catalogue/fetch,budgets,digests/:id/send}",
            "PUT,DELETE /v1/{prices/:id,discounts/:id,aliases/:id,seats/:id,catalogue}",
            "POST /v1/months/:month/{close,reopen}",
            "GET,PATCH,DELETE /v1/digests/:id",
        ],
    ),
    ("device", &["POST /v1/tokens/renew"]),
];

/// The methods and paths that one line of the table stands for.
fn expand(line: &str) -> Vec<(String, String)> {
    let (methods, paths) = line.split_once(' ').unwrap();
    let (stem, endings) = paths.trim_end_matches('}').split_once('{').unwrap_or((paths, ""));
    let with = |method: &str| {
        Vec::from_iter(endings.split(',').map(|ending| (method.to_owned(), format!("{stem}{ending}"))))
    };
    methods.split(',').flat_map(with).collect()
}

#[test]
fn every_documented_route_admits_exactly_the_roles_that_it_should() {
    let server = Server::start();
    let mut table = Vec::new();
    for (least, lines) in ROUTES {
        table.extend(lines.iter().flat_map(|line| expand(line)).map(|route| (route, *least)));
    }
    let mut documented = BTreeSet::new();
    for (path, operations) in server.get("/openapi.json").json()["paths"].as_object().unwrap() {
        let path = path.replace('{', ":").replace('}', "");
        documented.extend(
            operations.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())),
        );
    }
    let listed = BTreeSet::from_iter(table.iter().map(|(route, _)| route.clone()));
    let differing = Vec::from_iter(documented.symmetric_difference(&listed));
    assert!(differing.is_empty(), "in only one of the document and this table: {differing:?}");

    // It revokes the token that calls it.
    table.sort_by_key(|((_, path), _)| path.ends_with("/current"));
    let mut wrong = Vec::new();
    for (rank, caller) in CALLERS.into_iter().enumerate() {
        let token =
            (rank > 0).then(|| format!("Bearer {}", server.token(&format!("{caller}@example.com"), caller)));
        let headers = Vec::from_iter(token.as_deref().map(|token| ("authorization", token)));
        for ((method, path), least) in &table {
            let path = path.replace(":email", "unknown@example.com").replace(":id", "1").replace(':', "");
            // No route takes this body, so an admitted call stops before it changes or fetches anything.
            let body = if method == "GET" { "" } else { "!" };
            let query = if path.ends_with("/explanation") { "?model=claude-haiku-4-5" } else { "" };
            let status = server.send(method, &format!("{path}{query}"), &headers, body.as_bytes()).status;
            let is_right = match CALLERS[..=rank].contains(least) {
                true => ![401, 403, 405].contains(&status) && status < 500,
                false => status == if rank == 0 { 401 } else { 403 },
            };
            wrong.extend((!is_right).then(|| format!("{method} {path} as {caller}: {status}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
