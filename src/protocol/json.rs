//! Writes a request as `serde_json` would, in half the time: most of its text is keys, which need no escaping.

use serde::Serialize;

use super::{Call, Request, Tokens, is_default};

/// Writes a struct, and does not compile unless every field is named. One after the semicolon is left out when
/// it is the default, and one with a function is written by that.
macro_rules! object {
    ($json:ident, $value:expr, $kind:ident {
        $first:ident, $($always:ident $(: $with_always:ident)?),*; $($optional:ident $(: $with:ident)?),*
    }) => {{
        let $kind { $first, $($always,)* $($optional),* } = $value;
        object!(@field $json, "{", $first);
        $(object!(@field $json, ",", $always $($with_always)?);)*
        $(if !is_default($optional) {
            object!(@field $json, ",", $optional $($with)?);
        })*
        $json.push(b'}');
    }};
    (@field $json:ident, $lead:literal, $field:ident) => {
        object!(@field $json, $lead, $field value)
    };
    (@field $json:ident, $lead:literal, $field:ident $with:ident) => {{
        $json.extend_from_slice(concat!($lead, "\"", stringify!($field), "\":").as_bytes());
        $with($field, $json);
    }};
}

impl Request {
    pub fn write_json(&self, json: &mut Vec<u8>) {
        object!(json, self, Request {
            id, session_id, at, provider, model, tokens: buckets;
            resolved_model, model_unknown, service_tier, web_searches, harness_cost_usd, from_total,
            compaction, branch, agent, command, skill, prompts, calls: list, revision, replaces, personal_id
        });
    }
}

fn buckets(tokens: &Tokens, json: &mut Vec<u8>) {
    object!(json, tokens, Tokens {
        uncached_input, cache_read, cache_write_5m, cache_write_1h, output, reasoning;
    });
}

fn list(calls: &[Call], json: &mut Vec<u8>) {
    for (index, call) in calls.iter().enumerate() {
        json.push(if index == 0 { b'[' } else { b',' });
        object!(json, call, Call { kind, name, count; failures });
    }
    json.push(b']');
}

fn value(value: &impl Serialize, json: &mut Vec<u8>) {
    serde_json::to_writer(json, value).expect("a request is plain data");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_choice_of_fields_is_written_as_serde_writes_it() {
        let calls = json!([{"kind": "mcp", "name": "\"é\\", "count": 2, "failures": 1},
                           {"kind": "tool", "name": "read", "count": 1}]);
        let optional = json!({"resolved_model": "", "model_unknown": true, "service_tier": "flex",
            "web_searches": 1, "harness_cost_usd": "0", "from_total": true, "compaction": true, "branch": "b\n",
            "agent": "a", "command": "c", "skill": "s", "prompts": 2, "calls": calls, "revision": 3,
            "replaces": "r", "personal_id": true});
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut fields = json!({"id": "i", "session_id": "s", "at": "2026-03-09T12:00:00.5Z",
                "provider": "p", "model": "m", "tokens": {"cache_read": random.u64(..), "reasoning": 1}});
            for (key, value) in optional.as_object().unwrap().iter().filter(|_| random.bool()) {
                fields[key] = value.clone();
            }
            let (request, mut written) = (serde_json::from_value::<Request>(fields).unwrap(), Vec::new());
            request.write_json(&mut written);
            assert_eq!(String::from_utf8(written).unwrap(), serde_json::to_string(&request).unwrap());
        }
    }
}
