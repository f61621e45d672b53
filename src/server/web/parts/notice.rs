//! A sentence that stands out, with any commands or secrets to copy.

use askama::Template;

use super::{Link, Tone};
use crate::server::web::format;
use crate::server::web::visit::Visit;

#[derive(Clone, Template)]
#[template(path = "notice.html", whitespace = "minimize")]
pub struct Notice {
    tone: Tone,
    title: Option<&'static str>,
    text: String,
    lines: Vec<String>,
    links: Vec<Link>,
}

impl Notice {
    pub fn new(tone: Tone, text: &str) -> Self {
        Self { tone, title: None, text: full_sentence(text), lines: Vec::new(), links: Vec::new() }
    }

    pub fn title(self, title: &'static str) -> Self {
        Self { title: Some(title), ..self }
    }

    pub fn copyable(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    pub fn link(mut self, label: impl Into<String>, href: impl ToString) -> Self {
        self.links.push(Link::new(label, href));
        self
    }

    /// How to connect a laptop to this server.
    pub fn connect(visit: &Visit) -> Self {
        let text = "Run these where the coding agents run. The first signs in and shows what would be sent; the \
                    second sends the history, and then keeps up. No prompt, reply or code leaves the machine";
        let notice = Self::new(Tone::Plain, text).title("Connect a laptop");
        notice.copyable(format!("tollbook login {}", visit.origin)).copyable("tollbook service install")
    }
}

/// Errors are written as clauses. One that starts with a name is left as it is.
fn full_sentence(text: &str) -> String {
    let (first, rest) = text.split_at(text.find(' ').unwrap_or_default());
    let first = if first.chars().all(char::is_alphabetic) { format::sentence(first) } else { first.into() };
    format!("{first}{}.", rest.trim_end_matches('.'))
}
