//! `/mcp`, through the official TypeScript client.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, batch, node_script, request, succeed};

/// The list of tools, and the result of each call.
fn session(server: &Server, token: &str, calls: Value) -> Value {
    let home = TempDir::new().unwrap();
    let arguments = [format!("{}/mcp", server.url), token.into(), calls.to_string()];
    serde_json::from_str(&succeed(node_script("mcp-client.ts", home.path()).args(arguments))).unwrap()
}

fn post(server: &Server, headers: &[(&str, &str)]) -> crate::support::Answer {
    let json = [("content-type", "application/json"), ("accept", "application/json, text/event-stream")];
    let call =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "get-usage" } });
    server.send("POST", "/mcp", &[&json, headers].concat(), call.to_string().as_bytes())
}

#[test]
fn the_official_client_lists_every_tool_and_each_answers_as_rest_does() {
    let server = Server::start();
    let mut pushed = batch("ses_1", "shop", &[request("a", "2026-03-01T10:00:00Z", 1_000)]);
    let skill = |harness| json!({ "kind": "skill", "name": "release", "harness": harness, "scope": "user" });
    pushed["inventory"] =
        json!({ "scanned_at": "2026-03-01T10:00:00Z", "definitions": [skill("claude"), skill("opencode")] });
    server.push_batch(&server.admin, &pushed);

    let mut seen = session(
        &server,
        &server.admin,
        json!([
            { "name": "get-usage", "arguments": { "group_by": ["model", "user"], "bucket_width": "1d", "harness": "opencode" } },
            { "name": "list-sessions", "arguments": { "sort": "-cost_usd", "search": null } },
            { "name": "get-session", "arguments": { "id": "ses_1" } },
            { "name": "list-agent-components", "arguments": { "harness": ["both"], "unused": true } },
        ]),
    );
    let paging = seen["results"][2]["structuredContent"].as_object_mut().unwrap();
    assert_eq!(
        [paging.remove("has_more"), paging.remove("next_page")],
        [Some(false.into()), Some(Value::Null)]
    );
    let paths = [
        "/v1/usage?group_by=model&group_by=user&bucket_width=1d&harness=opencode",
        "/v1/sessions?sort=-cost_usd",
        "/v1/sessions/ses_1",
        "/v1/components?harness=both&unused=true",
    ];
    for (index, path) in paths.into_iter().enumerate() {
        assert_eq!(seen["results"][index]["structuredContent"], server.get(path).json());
    }
    assert_eq!(seen["results"][3]["structuredContent"]["data"][0]["name"], "release");

    let tools = seen["tools"].as_array().unwrap();
    let names = Vec::from_iter(tools.iter().map(|tool| &tool["name"]));
    assert_eq!(names, ["get-usage", "list-sessions", "get-session", "list-agent-components"]);
    let harnesses = |tool: usize| {
        tools[tool]["inputSchema"]["properties"]["harness"]["items"]["enum"].as_array().unwrap()
    };
    assert_eq!([0, 3].map(|tool| harnesses(tool).contains(&json!("both"))), [false, true]);
    for (tool, required) in tools.iter().zip([json!([]), json!([]), json!(["id"]), json!([])]) {
        assert_eq!(tool["inputSchema"]["required"], required);
        let properties = tool["inputSchema"]["properties"].as_object().unwrap();
        assert!(properties.values().all(|property| property["type"].is_string()), "{tool}");
    }
}

#[test]
fn a_member_sees_only_their_own_in_pages_that_suit_a_model_and_mistakes_are_named() {
    let server = Server::start();
    let dev = server.token("dev@example.com", "member");
    let hourly = (0..60).map(|hour| {
        request(&hour.to_string(), &format!("2026-03-0{}T{:02}:00:00Z", hour / 24 + 1, hour % 24), 1)
    });
    server.push(&dev, &Vec::from_iter(hourly));
    server.push_batch(&server.admin, &batch("theirs", "shop", &[request("x", "2026-03-01T10:00:00Z", 1)]));

    let seen = session(
        &server,
        &dev,
        json!([
            { "name": "get-usage", "arguments": { "bucket_width": "1h" } },
            { "name": "get-session", "arguments": { "id": "ses_1" } },
            { "name": "get-session", "arguments": { "id": "theirs" } },
            { "name": "get-usage", "arguments": { "modle": "m" } },
            { "name": "get-usage", "arguments": { "model": { "name": "m" } } },
        ]),
    );
    let [usage, first] = [0, 1].map(|index| &seen["results"][index]["structuredContent"]);
    assert_eq!((usage["data"].as_array().unwrap().len(), &usage["totals"]["requests"]), (50, &json!(60)));
    for (index, cause) in [(2, "no session `theirs`"), (3, "`modle`"), (4, "`model`")] {
        let result = &seen["results"][index];
        assert!(result["isError"] == true && result["content"].to_string().contains(cause), "{result}");
    }
    let next = json!([{ "name": "get-session", "arguments": { "id": "ses_1", "page": first["next_page"] } }]);
    let second = session(&server, &dev, next)["results"][0]["structuredContent"].take();
    let timeline = [first, &second].map(|page| page["timeline"].as_array().unwrap().clone()).concat();
    assert_eq!(json!(timeline), server.get("/v1/sessions/ses_1").json()["timeline"]);
}

#[test]
fn any_host_name_works_without_a_session_and_only_with_a_token_that_may_read() {
    let server = Server::start();
    let bearer = format!("Bearer {}", server.admin);
    let answer = post(&server, &[("authorization", &bearer), ("host", "tollbook.example.com")]).json();
    assert_eq!(answer["result"]["structuredContent"]["totals"]["requests"], 0);

    post(&server, &[]).problem(401);
    post(&server, &[("cookie", &format!("tollbook_session={}", server.admin))]).problem(401);
    let uploader =
        succeed(&mut server.command(&["token", "create", "--user", "dev@example.com", "--scope", "upload"]));
    post(&server, &[("authorization", &format!("Bearer {}", uploader.trim()))]).problem(403);
    server.get("/mcp").problem(405);
}
