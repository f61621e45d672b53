use std::collections::BTreeSet;

use serde_json::{Value, json};
use tollbook::protocol::{Batch, Request, Session};
use utoipa::ToSchema;

use super::{preview, recording};
use crate::support::Laptop;

/// The first cell of each row in the page's table of fields.
fn documented() -> BTreeSet<String> {
    let page = include_str!("../../../docs/privacy.md");
    let table = page.split("\n## ").find(|section| section.starts_with("Every field")).unwrap();
    table.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split('`').next()?.into())).collect()
}

/// Adds the dotted path of every plain value that `schema` allows.
fn declared(path: &str, schema: &Value, schemas: &Value, fields: &mut BTreeSet<String>) {
    if let Some(name) = schema["$ref"].as_str() {
        declared(path, &schemas[name.rsplit('/').next().unwrap()], schemas, fields);
    } else if let Some(choices) = schema["oneOf"].as_array() {
        let present = choices.iter().filter(|choice| choice["type"] != "null");
        present.for_each(|choice| declared(path, choice, schemas, fields));
    } else if schema["items"].is_object() {
        declared(path, &schema["items"], schemas, fields);
    } else if let Some(properties) = schema["properties"].as_object() {
        properties
            .iter()
            .for_each(|(name, schema)| declared(&format!("{path}.{name}"), schema, schemas, fields));
    } else {
        fields.insert(path[1..].into());
    }
}

fn declare<T: ToSchema>(path: &str, fields: &mut BTreeSet<String>) {
    let mut schemas = Vec::new();
    T::schemas(&mut schemas);
    let schemas = Value::from_iter(schemas.into_iter().map(|(name, schema)| (name, json!(schema))));
    declared(path, &json!(T::schema()), &schemas, fields);
}

#[test]
fn the_privacy_page_lists_exactly_the_fields_of_a_batch() {
    let mut fields = BTreeSet::new();
    declare::<Batch>("", &mut fields);
    // A batch is generic over these two, so its own schema stops short of them.
    assert!(fields.remove("sessions") && fields.remove("requests"));
    declare::<Session>(".sessions", &mut fields);
    declare::<Request>(".requests", &mut fields);
    assert_eq!(documented(), fields);
}

#[test]
fn a_real_home_gives_batches_without_content_or_paths() {
    let laptop = Laptop::offline();
    laptop.copy_from(recording("opencode-1.19.5-components").join("home"));
    let batch = preview(&laptop).remove(0);
    assert!(batch["requests"][0].is_object() && batch["inventory"]["definitions"][0].is_object());
    for private in ["PRIVATE-CANARY", "/home/dev", laptop.home().to_str().unwrap()] {
        assert!(!batch.to_string().contains(private), "{private}");
    }
}
