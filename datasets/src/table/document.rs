//! Finds the table within one JSON document, as web services and pandas write it.

use serde_json::{Map, Value as Json};

type Object = Map<String, Json>;

fn name(heading: &Json) -> String {
    heading.as_str().map_or_else(|| heading.to_string(), String::from)
}

fn zipped(headings: &[Json], row: &Json) -> Object {
    headings.iter().map(name).zip(row.as_array().into_iter().flatten().cloned()).collect()
}

/// `columns` and rows of values: a series of InfluxDB 1 with its tags, or pandas' `split`.
fn split(table: &Object) -> Option<Vec<Json>> {
    let (headings, rows) = (table.get("columns")?.as_array()?, table.get("values").or(table.get("data"))?.as_array()?);
    let row = |(at, row): (usize, &Json)| {
        let mut row = zipped(headings, row);
        row.extend(table.get("index").map(|index| (String::new(), index[at].clone())));
        row.extend(table.get("name").map(|name| ("_measurement".to_owned(), name.clone())));
        row.extend(table.get("tags").and_then(Json::as_object).cloned().unwrap_or_default());
        row.into()
    };
    Some(rows.iter().enumerate().map(row).collect())
}

/// ThingSpeak's entries, under the names that their channel gives its fields.
fn feeds(table: &Object) -> Option<Vec<Json>> {
    let channel = table.get("channel")?;
    let named = |(key, value): (&String, &Json)| {
        (channel[key].as_str().filter(|_| key.starts_with("field")).unwrap_or(key).to_owned(), value.clone())
    };
    table.get("feeds")?.as_array()?.iter().map(|entry| Some(entry.as_object()?.iter().map(named).collect())).collect()
}

/// An array for each column.
fn columns(table: &Object) -> Option<Vec<Json>> {
    let length = table.values().next()?.as_array()?.len();
    let is_column =
        |cells: &Vec<Json>| cells.len() == length && !cells.iter().any(|cell| cell.is_object() || cell.is_array());
    let row = |at| table.iter().map(|(key, cells)| (key.clone(), cells[at].clone())).collect();
    table.values().all(|cells| cells.as_array().is_some_and(is_column)).then(|| (0..length).map(row).collect())
}

/// Rows under their numbers or times, or columns of cells under those: pandas' `index` and `columns`.
fn indexed(table: &Object) -> Option<Vec<Json>> {
    let is_index = |object: &Object| object.keys().all(|key| key.starts_with(|first: char| first.is_ascii_digit()));
    let parts: Vec<_> = table.values().map(Json::as_object).collect::<Option<_>>()?;
    let index = |key: &String| (String::new(), Json::from(key.as_str()));
    if is_index(table) {
        return Some(
            table.keys().zip(parts).map(|(key, row)| [index(key)].into_iter().chain(row.clone()).collect()).collect(),
        );
    }
    let row = |key| {
        [index(key)].into_iter().chain(table.iter().map(|(name, cells)| (name.clone(), cells[key].clone()))).collect()
    };
    parts.iter().all(|part| is_index(part)).then(|| parts[0].keys().map(row).collect())
}

/// The rows of the largest table in a document.
pub(super) fn rows(document: &Json) -> Option<Vec<Json>> {
    match document {
        Json::Object(table) => [split, feeds, columns, indexed]
            .iter()
            .find_map(|read| read(table))
            .or_else(|| table.values().filter_map(rows).max_by_key(Vec::len)),
        Json::Array(items) => match items.first()? {
            Json::Array(headings) if headings.iter().all(Json::is_string) => {
                Some(items[1..].iter().map(|row| zipped(headings, row).into()).collect())
            }
            Json::Object(first) if first.contains_key("series") || first.contains_key("columns") => {
                Some(items.iter().filter_map(rows).flatten().collect())
            }
            Json::Object(_) => Some(items.clone()),
            _ => None,
        },
        _ => None,
    }
}
