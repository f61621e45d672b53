//! Query strings, read strictly: a typo must not return an unfiltered total.

use serde::de::DeserializeOwned;
use url::form_urlencoded;
use utoipa::IntoParams;

use super::{Error, Result};

/// A tuple of parameter structs, which share one query string between them.
pub trait Params: Sized {
    fn from_pairs(pairs: Vec<(String, String)>) -> Result<Self>;

    fn from_query(query: &str) -> Result<Self> {
        Self::from_pairs(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }
}

macro_rules! params_for_tuple {
    ($($part:ident),*) => {
        impl<$($part: DeserializeOwned + IntoParams),*> Params for ($($part,)*) {
            fn from_pairs(mut pairs: Vec<(String, String)>) -> Result<Self> {
                let mut known = Vec::new();
                let parts = ($(take::<$part>(&mut pairs, &mut known)?,)*);
                let Some((name, _)) = pairs.first() else { return Ok(parts) };
                Err(Error::Invalid(format!("unknown parameter `{name}`; known ones are {}", known.join(", "))))
            }
        }
    };
}

params_for_tuple!(A);
params_for_tuple!(A, B);
params_for_tuple!(A, B, C);
params_for_tuple!(A, B, C, D);
params_for_tuple!(A, B, C, D, E);

/// Takes the pairs that the API document lists for `T`, so the two cannot disagree.
fn take<T: DeserializeOwned + IntoParams>(
    pairs: &mut Vec<(String, String)>,
    known: &mut Vec<String>,
) -> Result<T> {
    let first = known.len();
    if !pairs.is_empty() {
        known.extend(T::into_params(|| None).into_iter().map(|parameter| parameter.name));
    }
    let mine = pairs.extract_if(.., |(name, _)| known[first..].contains(name));
    read_form(&form_urlencoded::Serializer::new(String::new()).extend_pairs(mine).finish())
}

/// Reads a query string or a form's body, naming the field that is wrong.
pub fn read_form<T: DeserializeOwned>(text: &str) -> Result<T> {
    let form = serde_html_form::Deserializer::from_bytes(text.as_bytes());
    serde_path_to_error::deserialize(form).map_err(|error| Error::Invalid(error.to_string()))
}
