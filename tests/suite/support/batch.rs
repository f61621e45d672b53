use serde_json::{Value, json};

/// A request to Sonnet 4.5 with only output, which costs $15 a million.
pub fn request(id: &str, at: &str, output: u64) -> Value {
    json!({ "id": id, "at": at, "provider": "anthropic", "model": "claude-sonnet-4-5", "tokens": { "output": output } })
}

/// `requests` in one OpenCode session.
pub fn batch(session: &str, project: &str, requests: &[Value]) -> Value {
    let mut requests = requests.to_vec();
    requests.iter_mut().for_each(|request| request["session_id"] = session.into());
    json!({
        "device": { "id": "5d0c7a52-6f0e-4c57-9b1e-0a4f6f3f2b11" },
        "sessions": [{ "id": session, "harness": "opencode", "started_at": "2026-01-01T00:00:00Z", "project": project }],
        "requests": requests,
    })
}

/// `row` with `fields` set.
pub fn with(mut row: Value, fields: Value) -> Value {
    row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    row
}
