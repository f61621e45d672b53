//! A tool's arguments are the REST call's parameters: described by the same structs, and read by the same code.

use rmcp::model::JsonObject;
use serde_json::{Value, json};
use utoipa::openapi::Required;
use utoipa::openapi::path::Parameter;

use crate::server::params::Params;
use crate::server::{Error, Result};

/// Null is absent, and a list repeats its parameter. So one value also passes for a list, as models often send it.
pub fn read<T: Params>(arguments: JsonObject) -> Result<T> {
    let mut pairs = Vec::new();
    for (name, value) in arguments {
        for item in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            match item {
                Value::Null => {}
                Value::String(text) => pairs.push((name.clone(), text.clone())),
                Value::Bool(_) | Value::Number(_) => pairs.push((name.clone(), item.to_string())),
                _ => return Err(Error::Invalid(format!("`{name}` takes a plain value or a list of them"))),
            }
        }
    }
    T::from_pairs(pairs)
}

/// `named` holds the API document's schemas.
pub fn schema(parameters: Vec<Parameter>, named: &Value) -> JsonObject {
    let (mut properties, mut required) = (JsonObject::new(), Vec::new());
    for parameter in parameters {
        let mut property = plain(&json!(parameter.schema), named);
        if let Some(description) = parameter.description {
            property["description"] = description.replace('\n', " ").into();
        }
        if parameter.required == Required::True {
            required.push(parameter.name.clone());
        }
        properties.insert(parameter.name, property);
    }
    let fields = [
        ("type", json!("object")),
        ("properties", properties.into()),
        ("required", required.into()),
        ("additionalProperties", false.into()),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Without references, unions or formats, which some models' providers refuse.
fn plain(schema: &Value, named: &Value) -> Value {
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return plain(&named[name], named);
    }
    if let Some(present) = schema["oneOf"].as_array().into_iter().flatten().find(|one| one["type"] != "null")
    {
        return plain(present, named);
    }
    let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let mut kept = json!({ "type": kinds.iter().find(|kind| *kind != "null") });
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            "items" => kept[keyword] = plain(value, named),
            "enum" | "minimum" | "maximum" | "description" => kept[keyword] = value.clone(),
            _ => {}
        }
    }
    kept
}
