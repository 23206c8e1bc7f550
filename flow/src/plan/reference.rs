//! The reference of stage kinds and the JSON Schema of a pipeline, both made from the settings' types.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value as Json, json};

use super::{Composite, Kind, Top, Wiring};

/// A kind or a composite, as users are told about it.
pub struct Entry {
    pub name: String,
    /// The JSON Schema of its own keys.
    schema: Json,
}

fn describe(settings: fn(&mut schemars::SchemaGenerator) -> schemars::Schema) -> Json {
    let mut generator = SchemaSettings::draft07().with(|own| own.inline_subschemas = true).into_generator();
    settings(&mut generator).to_value()
}

fn one_line(schema: &Json) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// What a key takes, in a few words.
fn takes(schema: &Json) -> Vec<String> {
    let list = |key: &str| schema[key].as_array().cloned().unwrap_or_default();
    let choices = list("enum").into_iter().chain(schema.get("const").cloned()).filter(|choice| !choice.is_null());
    let others = [list("oneOf"), list("anyOf")].concat();
    let mut found: Vec<_> = choices.map(|choice| format!("`{choice}`")).chain(others.iter().flat_map(takes)).collect();
    if found.is_empty() {
        let types = list("type").into_iter().chain([schema["type"].clone()]);
        let word = |own: Json| match own.as_str()? {
            "string" => Some(schema["title"].as_str().unwrap_or("text").into()),
            "boolean" => Some("flag".into()),
            "array" => Some("list".into()),
            "object" => Some("table".into()),
            "null" => None,
            other => Some(other.to_owned()),
        };
        found.extend(types.filter_map(word));
    }
    found.dedup();
    found
}

/// The rows for the keys of a table, and for those of the tables in it.
fn rows(schema: &Json, prefix: &str, text: &mut String) {
    for (key, own) in schema["properties"].as_object().into_iter().flatten() {
        let is_needed = schema["required"].as_array().is_some_and(|needed| needed.contains(&json!(key)));
        let usual = match &own["default"] {
            _ if is_needed => "needed".into(),
            Json::Null | Json::Object(_) => String::new(),
            Json::Array(items) if items.is_empty() || items[0].is_object() => String::new(),
            // Most of these are `f32`, whose longer form has digits that nobody wrote.
            Json::Number(number) if number.is_f64() => format!("`{}`", number.as_f64().unwrap_or_default() as f32),
            usual => format!("`{usual}`"),
        };
        let cells = [format!("`{prefix}{key}`"), takes(own).join(", "), usual, one_line(own)];
        text.push_str(&format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")));
        rows(own, &format!("{prefix}{key}."), text);
    }
}

impl Entry {
    pub fn kind(kind: &Kind) -> Self {
        Self { name: kind.name.into(), schema: describe(kind.settings) }
    }

    /// `text` is the composite's file.
    pub fn composite(name: &str, text: &str) -> Result<Self, String> {
        let Composite { description, parameters, .. } =
            toml::from_str(text).map_err(|error| error.message().to_owned())?;
        let needed: Vec<_> = parameters.iter().filter(|(_, own)| own.default.is_none()).map(|(name, _)| name).collect();
        let key = |(name, own): (&String, &super::composite::Parameter)| {
            (name.clone(), json!({ "description": own.description, "default": own.default }))
        };
        let (keys, open) = (Map::from_iter(parameters.iter().map(key)), json!({}));
        let schema =
            json!({ "description": description, "properties": keys, "required": needed, "additionalProperties": open });
        Ok(Self { name: name.into(), schema })
    }

    /// The keys at the top of a pipeline, and those that every stage has.
    pub fn common() -> [Self; 2] {
        [("Top of the file", describe(Top::json_schema)), ("Every stage", describe(Wiring::json_schema))]
            .map(|(name, schema)| Self { name: name.into(), schema })
    }

    /// The first sentence of its description.
    pub fn brief(&self) -> String {
        one_line(&self.schema).split_inclusive(". ").next().unwrap_or_default().trim_end().into()
    }

    /// Its part of the reference, in Markdown.
    pub fn section(&self) -> String {
        let mut keys = String::new();
        rows(&self.schema, "", &mut keys);
        let head = if keys.is_empty() { "" } else { "\n| key | takes | default | meaning |\n|---|---|---|---|\n" };
        format!("## {}\n\n{}\n{head}{keys}", self.name, one_line(&self.schema))
    }
}

/// Lets a variable stand for any value.
fn loosen(schema: &Json) -> Json {
    let mut loose = json!({ "anyOf": [schema, { "type": "string", "pattern": "\\$\\{" }] });
    for key in ["description", "default"].into_iter().filter(|key| !schema[key].is_null()) {
        loose[key] = schema[key].clone();
    }
    loose
}

/// The JSON Schema of a pipeline with these kinds.
pub fn json_schema(entries: &[Entry]) -> Json {
    let [Entry { schema: mut whole, .. }, Entry { schema: mut wiring, .. }] = Entry::common();
    let common: Vec<_> = wiring["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect();
    let (mut definitions, mut by_name, mut by_kind) = (Map::new(), Map::new(), Vec::new());
    for Entry { name, schema } in entries {
        let own = schema["properties"].as_object().into_iter().flatten().map(|(key, own)| (key.clone(), loosen(own)));
        let keys = Map::from_iter(common.iter().map(|key| (key.clone(), json!(true))).chain(own));
        let others = schema.get("additionalProperties").is_some_and(|others| others != false);
        let table = json!({ "description": one_line(schema), "properties": keys, "additionalProperties": others });
        let reference = json!({ "$ref": format!("#/definitions/{name}") });
        definitions.insert(name.clone(), table);
        by_name.insert(name.clone(), json!({ "if": { "not": { "required": ["kind"] } }, "then": reference }));
        by_kind.push(
            json!({ "if": { "required": ["kind"], "properties": { "kind": { "const": name } } }, "then": reference }),
        );
    }
    wiring["properties"]["kind"]["examples"] = entries.iter().map(|entry| entry.name.clone()).collect();
    wiring["allOf"] = by_kind.into();
    let each = json!({ "properties": by_name });
    whole["properties"]["stages"] = json!({ "type": "object", "additionalProperties": wiring, "allOf": [each] });
    whole["definitions"] = definitions.into();
    whole["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    whole
}
