//! Schemathesis against the committed document: no 5xx, and no answer outside the schema.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};
use tollbook::server::demo::Company;

use crate::support::{Server, isolated, succeed};

/// Refuses whatever the server sends out, whether to it or through it as a proxy.
fn dead_end() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let _ = connection.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n");
        }
    });
    url
}

/// Leaves no address for the fuzzer to make up, so that the server calls nobody else.
fn pin_addresses(value: &mut Value, address: &str) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut() {
                match (name.as_str(), &field) {
                    ("webhook_url" | "url", Value::String(_)) => *field = address.into(),
                    ("webhook_url" | "url", _) => *field = json!({ "enum": [address, null] }),
                    _ => pin_addresses(field, address),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| pin_addresses(item, address)),
        _ => {}
    }
}

#[test]
fn generated_calls_get_no_server_error_and_no_answer_outside_the_document() {
    let address = dead_end();
    let server = Server::with(&[("ALL_PROXY", &address)]);
    let company = Company {
        seed: 1,
        people: 1,
        teams: 1,
        projects: 3,
        branches: 3,
        days: 3,
        requests_per_day: 200.0,
        requests_per_session: 20,
        now: Timestamp::now(),
    };
    server.push_batch(&server.admin, &serde_json::to_value(company.batch(0, 0..3)).unwrap());

    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut document: Value =
        serde_json::from_slice(&std::fs::read(root.join("openapi/openapi.json")).unwrap()).unwrap();
    pin_addresses(&mut document, &address);
    // Where an answer holds an address, it is the server's own.
    document["components"]["schemas"]["IssuedInvitation"]["properties"]["url"] = json!({});
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("openapi.json"), document.to_string()).unwrap();

    let examples = std::env::var("TOLLBOOK_TEST_EXAMPLES").unwrap_or_else(|_| "6".into());
    let phases = if examples == "6" { "examples,fuzzing" } else { "examples,coverage,fuzzing" };
    let mut schemathesis = isolated(root.join("target/python/bin/schemathesis"), home.path());
    schemathesis
        .args([
            "run",
            "openapi.json",
            "--url",
            &server.url,
            "--seed",
            "1",
            "--no-shrink",
            "--max-redirects",
            "0",
        ])
        .args(["--max-examples", &examples, "--phases", phases, "--suppress-health-check", "all"])
        .args([
            "--checks",
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
        ])
        .args(["--header", &format!("Authorization: Bearer {}", server.admin)])
        // These would end the token that the run depends on.
        .args(["--exclude-operation-id", "revoke_current_token", "--exclude-operation-id", "revoke_token"]);
    succeed(&mut schemathesis);
    assert_eq!(server.get("/v1/me").json()["role"], "admin", "the run lost its token, and so tested little");
}
