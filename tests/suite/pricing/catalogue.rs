use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{audited, change, on, refusal, restated, sonnet};
use crate::support::Server;

/// Sonnet at $20 rather than $15, and a model that the bundled catalogue lacks.
fn newer() -> Value {
    let model = |id, rate| json!({ "id": id, "match": { "equals": id }, "prices": { "input_mtok": 1, "output_mtok": rate } });
    let models = [model("claude-sonnet-4-5", 20), model("novel", 7)];
    json!([{ "id": "anthropic", "name": "Anthropic", "api_pattern": "x", "models": models }])
}

/// Answers one request on loopback, and returns its address.
fn serve_once(status: &'static str, body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/data.json", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    });
    url
}

#[test]
fn a_newer_catalogue_prices_only_unpriced_and_new_requests_until_asked() {
    let mut server = Server::start();
    server.push(
        &server.admin,
        &[sonnet("a", "2026-03-01"), on("anthropic", "novel", sonnet("b", "2026-03-01"))],
    );
    assert_eq!(change(&server, "PUT", "/v1/catalogue", newer())["models"], 2);
    assert_eq!(server.by("model", "cost_usd"), json!({ "claude-sonnet-4-5": "15", "novel": "7" }));
    server.restart();
    server.push(&server.admin, &[sonnet("c", "2026-03-02")]);
    assert_eq!(server.totals("model=claude-sonnet-4-5")["cost_usd"], "35");

    change(&server, "POST", "/v1/restatements", json!({ "model": "claude-sonnet-4-5" }));
    assert_eq!(server.rows("/v1/restatements")[0]["changed_requests"], 1);
    change(&server, "DELETE", "/v1/catalogue", Value::Null);
    server.push(&server.admin, &[sonnet("d", "2026-03-03")]);
    assert_eq!(server.by("model", "cost_usd"), json!({ "claude-sonnet-4-5": "55", "novel": "7" }));
    assert_eq!(server.get("/v1/catalogue").json()["bundled"], true);
    assert_eq!(audited(&server), "catalogue.update restatement.create catalogue.delete");
}

#[test]
fn a_catalogue_is_fetched_without_keeping_the_secrets_in_its_address() {
    let server = Server::start();
    let missing = json!({ "url": serve_once("404 Not Found", String::new()) });
    assert!(refusal(&server, "POST", "/v1/catalogue/fetch", missing, 400).contains("404"));
    let url = serve_once("200 OK", newer().to_string());
    let in_use =
        change(&server, "POST", "/v1/catalogue/fetch", json!({ "url": format!("{url}?key=hunter2") }));
    assert_eq!((&in_use["url"], &in_use["models"]), (&json!(url), &json!(2)));
    assert!(!server.database.dump().contains("hunter2"));
}

#[test]
fn a_catalogue_is_read_however_an_editor_saved_it_and_a_broken_one_changes_nothing() {
    let server = Server::start();
    let upload = |file: &[u8]| {
        server.send("PUT", "/v1/catalogue", &[("authorization", &format!("Bearer {}", server.admin))], file)
    };
    let text = format!("\u{feff}{:#}\n\n", newer()).replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16] {
        assert_eq!(upload(file).json()["models"], 2);
    }
    let negative = newer().to_string().replace("20", "-20");
    for (file, cause) in
        [("", "EOF"), ("[]", "no models"), ("{}", "array"), (&text[..50], "EOF"), (&negative, "negative")]
    {
        let detail = upload(file.as_bytes()).problem(400);
        assert!(detail.contains(cause), "{detail}");
    }
    restated(&server);
    assert_eq!(server.get("/v1/catalogue").json()["models"], 2);
}
