//! The body of a webhook: a Standard Webhooks event that is also a Slack message.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::protocol::usage::Measures;
use crate::server::App;

/// Slack refuses a section with more characters.
const SECTION_LENGTH: usize = 3_000;
/// Short enough to fit a section even if every character must be escaped.
const LINE_LENGTH: usize = 590;

pub(super) struct Message {
    pub kind: &'static str,
    /// Plain text, which may hold any name.
    pub lines: Vec<String>,
    pub data: Value,
}

impl Message {
    pub fn unpriced(usage: &Measures) -> Option<String> {
        let count = usage.unpriced_requests;
        (count > 0).then(|| format!("Requests with no price, which this leaves out: {count}."))
    }

    pub fn body(&self, app: &App) -> String {
        let mut blocks = self.sections();
        let text =
            Vec::from_iter(blocks.iter().filter_map(|block| block["text"]["text"].as_str())).join("\n");
        blocks.extend(app.settings.public_url.as_ref().map(|url| {
            let link = format!("<{}|Open tollbook>", escape(url.as_str()));
            json!({ "type": "context", "elements": [{ "type": "mrkdwn", "text": link }] })
        }));
        let body = json!({
            "type": self.kind, "timestamp": Timestamp::now(), "data": self.data,
            "text": text, "mrkdwn": false, "unfurl_links": false, "blocks": blocks,
        });
        body.to_string()
    }

    /// In `plain_text`, Slack makes no link, mention, emoji or emphasis of a name.
    fn sections(&self) -> Vec<Value> {
        let mut sections: Vec<String> = Vec::new();
        for line in self.lines.iter().map(|line| escape(line)) {
            match sections.last_mut() {
                Some(last) if last.len() + line.len() < SECTION_LENGTH => last.extend(["\n", &line]),
                _ => sections.push(line),
            }
        }
        let block = |text| json!({ "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } });
        sections.into_iter().map(block).collect()
    }
}

fn escape(line: &str) -> String {
    let line: String = line.replace(char::is_control, " ").chars().take(LINE_LENGTH).collect();
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_digest_keeps_within_slacks_limits() {
        let message = Message { kind: "", lines: vec!["&".repeat(2_000); 30], data: Value::Null };
        let sections = message.sections();
        assert!(sections.len() < 50);
        assert!(sections.iter().all(|block| block["text"]["text"].as_str().unwrap().len() <= SECTION_LENGTH));
    }
}
