use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, isolated, node_script, succeed};

#[test]
fn a_client_generated_from_the_api_document_pushes_and_queries() {
    let (server, home) = (Server::start(), TempDir::new().unwrap());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node");
    succeed(isolated("npm", home.path()).current_dir(folder).args(["run", "--offline", "check-client"]));

    let output = succeed(node_script("client-push.ts", home.path()).args([&server.url, &server.admin]));
    let expected = json!({
        "accepted": 1, "model": "claude-sonnet-4-5", "cost": "0.018561", "sessions": ["ses_1"],
        "spent": "0.018561", "refusal": 400,
    });
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), expected);
}
