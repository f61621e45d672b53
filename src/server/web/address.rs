//! A page's address, from which its links are made.

use std::fmt;

use url::form_urlencoded;

/// A form sends its blank fields too, so usage with no team is `without=team` here, where the API has `team=`.
const WITHOUT: &str = "without";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    pub path: String,
    /// As the API spells them.
    pub pairs: Vec<(String, String)>,
}

impl Address {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), pairs: Vec::new() }
    }

    pub fn parse(path: &str, query: &str) -> Self {
        let filled =
            form_urlencoded::parse(query.as_bytes()).into_owned().filter(|(_, value)| !value.is_empty());
        let pairs =
            filled.map(|(name, value)| if name == WITHOUT { (value, String::new()) } else { (name, value) });
        Self { path: path.into(), pairs: pairs.collect() }
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values(name).next()
    }

    /// Another page, with those parameters that `keep` accepts.
    pub fn at(&self, path: &str, keep: impl Fn(&str) -> bool) -> Self {
        Self { path: path.into(), pairs: self.pairs.iter().filter(|pair| keep(&pair.0)).cloned().collect() }
    }

    /// Like every change, it returns to the first page of rows.
    pub fn without(&self, names: &[&str]) -> Self {
        self.at(&self.path, |name| name != "page" && !names.contains(&name))
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut changed = self.without(&[name]);
        changed.pairs.push((name.into(), value.to_string()));
        changed
    }

    /// Adds one value of a repeatable parameter, or removes it if it is there.
    pub fn toggled(&self, name: &str, value: &str) -> Self {
        let (mut changed, pair) = (self.without(&[]), (name.to_owned(), value.to_owned()));
        match changed.pairs.contains(&pair) {
            true => changed.pairs.retain(|held| *held != pair),
            false => changed.pairs.push(pair),
        }
        changed
    }

    /// The parameters as a browser sends them.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs
            .iter()
            .map(|(name, value)| if value.is_empty() { (WITHOUT, &**name) } else { (&**name, &**value) })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.fields()).finish();
        write!(formatter, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}

/// Any text as one segment of a path.
pub fn segment(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blank_field_filters_nothing_and_an_absent_value_survives_a_link() {
        let address = Address::parse("/", "user=&without=team&project=a%26b+c");
        assert_eq!(address.pairs, [("team".into(), String::new()), ("project".into(), "a&b c".into())]);
        assert_eq!(address.to_string(), "/?without=team&project=a%26b+c");
    }

    #[test]
    fn a_change_returns_to_the_first_page() {
        let address = Address::parse("/people", "model=a&page=AAAAMg");
        assert_eq!(address.toggled("model", "b").to_string(), "/people?model=a&model=b");
        assert_eq!(address.toggled("model", "a").to_string(), "/people");
    }
}
