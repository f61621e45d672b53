//! Forms, and what a person sent through one.

use askama::Template;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use crate::server::params::read_form;
use crate::server::web::address::Address;
use crate::server::{Error, Result};

/// Names the form, since all of a page's forms post to the page itself.
const ACTION: &str = "do";

/// The filled fields of a form. It is empty when the page was only opened.
#[derive(Clone, Default)]
pub struct Posted {
    pub action: String,
    fields: Vec<(String, String)>,
    pub refused: bool,
}

impl Posted {
    pub fn parse(body: &[u8]) -> Self {
        let fields = form_urlencoded::parse(body).into_owned().filter(|(_, value)| !value.trim().is_empty());
        let (actions, fields): (Vec<_>, Vec<_>) = fields.partition(|(name, _)| name == ACTION);
        let action = actions.into_iter().next().map(|(_, action)| action).unwrap_or_default();
        Self { action, fields, refused: false }
    }

    /// Exactly as typed.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|field| field.0 == name).map(|field| field.1.as_str())
    }

    /// The fields as one of the API's bodies. `except` are left for the caller to read.
    pub fn read<T: DeserializeOwned>(&self, except: &[&str]) -> Result<T> {
        let fields = self.fields.iter().filter(|(name, _)| !except.contains(&name.as_str()));
        let trimmed = fields.map(|(name, value)| (name, value.trim()));
        read_form(&form_urlencoded::Serializer::new(String::new()).extend_pairs(trimmed).finish())
    }

    pub fn optional<T: std::str::FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.text(name).map(|text| text.trim().parse()).transpose();
        parsed.map_err(|why| Error::Invalid(format!("`{name}`: {why}")))
    }

    pub fn required<T: std::str::FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::Invalid(format!("`{name}` must be filled in")))
    }

    /// The items of a field that holds several, apart by commas, semicolons or white space.
    pub fn items(&self, name: &str) -> impl Iterator<Item = &str> {
        let separator = |character: char| character.is_whitespace() || [',', ';'].contains(&character);
        self.text(name).unwrap_or_default().split(separator).filter(|item| !item.is_empty())
    }

    pub fn unknown(&self) -> Error {
        Error::Invalid(format!("this page has no form `{}`; reload it and try again", self.action))
    }
}

#[derive(Clone, Default)]
pub struct Field {
    name: String,
    label: &'static str,
    /// An input's `type`, or `select` or `textarea`.
    kind: &'static str,
    value: String,
    hint: &'static str,
    required: bool,
    options: Vec<(String, String)>,
}

impl Field {
    pub fn new(kind: &'static str, name: &str, label: &'static str) -> Self {
        Self { kind, name: name.into(), label, required: true, ..Self::default() }
    }

    pub fn text(name: &'static str, label: &'static str) -> Self {
        Self::new("text", name, label)
    }

    pub fn date(name: &'static str, label: &'static str) -> Self {
        Self::new("date", name, label)
    }

    pub fn hidden(name: &str, value: impl ToString) -> Self {
        Self::new("hidden", name, "").value(value)
    }

    /// `options` are values and their labels.
    pub fn select(
        name: &'static str,
        label: &'static str,
        options: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> Self {
        let options =
            options.into_iter().map(|(value, label)| (value.to_string(), label.to_string())).collect();
        Self { options, ..Self::new("select", name, label) }
    }

    pub fn optional(self) -> Self {
        Self { required: false, ..self }
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn value(self, value: impl ToString) -> Self {
        Self { value: value.to_string(), ..self }
    }

    pub fn maybe(self, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.value(value),
            None => self,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Shape {
    #[default]
    Card,
    /// One button in a table's row.
    Button,
    /// Changes the address, and nothing else.
    Query,
}

#[derive(Clone, Default, Template)]
#[template(path = "form.html", whitespace = "minimize")]
pub struct Form {
    action: &'static str,
    title: Option<String>,
    note: Option<String>,
    submit: String,
    fields: Vec<Field>,
    shape: Shape,
    /// Asked before it is sent.
    question: Option<String>,
    refused: bool,
}

impl Form {
    pub fn new(
        action: &'static str,
        submit: impl Into<String>,
        fields: impl IntoIterator<Item = Field>,
    ) -> Self {
        Self { action, submit: submit.into(), fields: fields.into_iter().collect(), ..Self::default() }
    }

    /// Adds `thing`, or changes the one with `id`.
    pub fn saving(
        action: &'static str,
        thing: &str,
        id: Option<impl ToString>,
        fields: impl IntoIterator<Item = Field>,
    ) -> Self {
        let (verb, submit) = if id.is_some() { ("Change", "Save") } else { ("Add", "Add") };
        let id = id.map(|id| Field::hidden("id", id));
        Self::new(action, submit, fields.into_iter().chain(id)).title(format!("{verb} {thing}"))
    }

    pub fn button(action: &'static str, label: &str, name: &'static str, value: impl ToString) -> Self {
        Self { shape: Shape::Button, ..Self::new(action, label, [Field::hidden(name, value)]) }
    }

    /// Sets `fields` in the address `here`.
    pub fn query(here: &Address, submit: &str, fields: impl IntoIterator<Item = Field>) -> Self {
        let mut fields: Vec<_> =
            fields.into_iter().map(|field| field.clone().maybe(here.get(&field.name))).collect();
        let rest = here.without(&Vec::from_iter(fields.iter().map(|field| field.name.as_str())));
        fields.extend(rest.fields().map(|(name, value)| Field::hidden(name, value)));
        Self { shape: Shape::Query, ..Self::new("query", submit, fields) }
    }

    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    pub fn confirm(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }

    /// If this is the form that was refused, it keeps what was typed.
    pub fn keeping(mut self, posted: &Posted) -> Self {
        self.refused = posted.refused && posted.action == self.action;
        if self.refused { self.filled(posted) } else { self }
    }

    pub fn filled(mut self, posted: &Posted) -> Self {
        for field in self.fields.iter_mut().filter(|field| field.kind != "password") {
            field.value = posted.text(&field.name).unwrap_or_default().into();
        }
        self
    }
}
