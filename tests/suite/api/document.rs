use std::path::Path;

use serde_json::Value;

use crate::support::Server;

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::Object(fields) => {
            found.extend(fields.get("$ref").and_then(Value::as_str));
            fields.values().for_each(|field| references(field, found));
        }
        Value::Array(items) => items.iter().for_each(|item| references(item, found)),
        _ => {}
    }
}

#[test]
fn the_committed_document_is_the_served_one_and_is_whole() {
    let served = Server::start().send("GET", "/openapi.json", &[], b"").json();
    let committed =
        std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("openapi/openapi.json")).unwrap();
    let same = served == serde_json::from_slice::<Value>(&committed).unwrap();
    assert!(same, "the API changed: run `cargo run -- openapi > openapi/openapi.json`");
    assert!(served["openapi"].as_str().unwrap().starts_with("3.1"));
    let mut found = Vec::new();
    references(&served, &mut found);
    found.retain(|reference| served.pointer(&reference[1..]).is_none());
    assert_eq!(found, [""; 0]);
}

#[test]
fn the_reference_page_needs_no_token_and_no_other_host() {
    let server = Server::start();
    let page = server.send("GET", "/docs", &[], b"");
    let page = match page.headers.get("location") {
        Some(location) => server.send("GET", location.to_str().unwrap(), &[], b""),
        None => page,
    };
    assert!(page.status == 200 && page.text.contains("swagger-ui") && !page.text.contains("://"));
    assert!(
        server
            .send("GET", "/docs/swagger-initializer.js", &[], b"")
            .text
            .contains(r#""validatorUrl": "none""#)
    );
}

#[test]
fn only_listed_origins_may_call_from_a_page() {
    let server = Server::with(&[("TOLLBOOK_CORS_ORIGINS", "https://a.example.com,https://b.example.com")]);
    let allowed = ["https://b.example.com", "https://c.example.com"].map(|origin| {
        let asking = [("origin", origin), ("access-control-request-method", "GET")];
        server.send("OPTIONS", "/v1/usage", &asking, b"").headers.contains_key("access-control-allow-origin")
    });
    assert_eq!(allowed, [true, false]);
}
