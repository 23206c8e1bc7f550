//! JSON objects as rows: one on each line, or all in an array. Nested keys are joined with points.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use serde_json::Value as Json;

use super::{BLOCK_BYTES, BLOCK_CELLS, Block, Fallible, Format, Text, document};

/// An object's line, and the object or else its fault and its text.
type Found = (u64, Result<Json, (String, String)>);

/// Visits each plain value in a message with its path, such as `data.temp`.
pub(crate) fn flatten(value: &Json, path: &mut String, visit: &mut impl FnMut(&str, String)) {
    let mut enter = |key: &str, value: &Json| {
        let length = path.len();
        path.extend([if length == 0 || key.is_empty() { "" } else { "." }, key]);
        flatten(value, path, visit);
        path.truncate(length);
    };
    match value {
        Json::Object(entries) => {
            entries.iter().for_each(|(key, value)| enter(if key == "e" && value.is_array() { "" } else { key }, value))
        }
        Json::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                // SenML lists its measurements by name, under `e`.
                match item["n"].as_str().zip(["v", "sv", "vs", "bv", "vb"].iter().find_map(|key| item.get(key))) {
                    Some((name, value)) => enter(name, value),
                    None => enter(&at.to_string(), item),
                }
            }
        }
        Json::Null => visit(path, String::new()),
        Json::String(text) => visit(path, text.clone()),
        other => visit(path, other.to_string()),
    }
}

/// Splits `1422748800000,{"e":…}` into its time and its message.
fn timed(line: &str) -> Option<(&str, &str)> {
    line.split_once(',').filter(|(time, rest)| time.parse::<u64>().is_ok() && rest.starts_with("{\""))
}

/// The first characters that are not spaces.
fn opening(start: &str) -> String {
    start.chars().filter(|letter| !letter.is_whitespace()).take(3).collect()
}

pub(super) fn is_json(start: &str) -> bool {
    let opening = opening(start);
    ["{\"", "{}", "[{", "[[", "[]"].iter().any(|known| opening.starts_with(known)) || timed(start).is_some()
}

fn parse(text: &[u8]) -> Result<Json, (String, String)> {
    let read = || {
        let text = str::from_utf8(text).map_err(|_| "the line is not UTF-8 text".to_owned())?;
        let (time, message) = timed(text).map_or((None, text), |(time, message)| (Some(time), message));
        let message: Json = serde_json::from_str(message).map_err(|cause| format!("it is not JSON: {cause}"))?;
        let Json::Object(mut entries) = message else { return Err("it is not a JSON object".to_owned()) };
        time.map(|time| entries.shift_insert(0, "time".into(), time.into()));
        Ok(Json::Object(entries))
    };
    let read = if text.len() > BLOCK_BYTES { Err("it is longer than the limit of 1 MB".into()) } else { read() };
    read.map_err(|reason| (reason, String::from_utf8_lossy(text).trim_end().into()))
}

fn lines(mut from: BufReader<Text>) -> impl FnMut() -> Fallible<Option<Found>> {
    let (mut line, mut text) = (0, Vec::new());
    move || loop {
        text.clear();
        line += 1;
        if from.by_ref().take(BLOCK_BYTES as u64 + 1).read_until(b'\n', &mut text)? == 0 {
            return Ok(None);
        }
        if !text.ends_with(b"\n") {
            from.skip_until(b'\n')?;
        }
        if !text.trim_ascii().is_empty() {
            return Ok(Some((line, parse(&text))));
        }
    }
}

/// The outermost objects, in whatever arrays they are.
fn elements(from: BufReader<Text>) -> impl FnMut() -> Fallible<Option<Found>> {
    let (mut bytes, mut line, mut text) = (from.bytes(), 1, Vec::new());
    move || {
        let (mut first, mut depth, mut is_quoted, mut is_escaped) = (line, 0, false, false);
        text.clear();
        for byte in bytes.by_ref() {
            let byte = byte?;
            line += u64::from(byte == b'\n');
            if depth == 0 && !is_quoted && b"[], \t\r\n".contains(&byte) {
                if text.is_empty() {
                    first = line;
                    continue;
                }
                break;
            }
            text.extend((text.len() <= BLOCK_BYTES).then_some(byte));
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'"' => is_quoted = !is_quoted,
                b'{' if !is_quoted => depth += 1,
                b'}' if !is_quoted && depth <= 1 => break,
                b'}' if !is_quoted => depth -= 1,
                _ => {}
            }
        }
        Ok((!text.is_empty()).then(|| (first, parse(&text))))
    }
}

/// Gathers objects under the keys of all so far.
pub(super) fn tabulate(mut next: impl FnMut() -> Fallible<Option<Found>> + Send + 'static) -> Format {
    let (mut headings, mut places, mut entity) = (Vec::new(), HashMap::new(), None);
    Box::new(move || {
        let mut rows = Vec::new();
        while rows.len() * headings.len().max(4) < BLOCK_CELLS
            && let Some((line, found)) = next()?
        {
            let cells = |mut object: Json| {
                // Home Assistant's history may name an entity only in its first state.
                if let Some(state) = object.as_object_mut().filter(|state| state.contains_key("last_changed")) {
                    state.retain(|key, _| key != "attributes" && key != "context");
                    entity = state.get("entity_id").cloned().or(entity.take());
                    state.extend(entity.clone().map(|entity| ("entity_id".to_owned(), entity)));
                }
                let mut cells = vec![String::new(); headings.len()];
                flatten(&object, &mut String::new(), &mut |path, text| {
                    let at = places.get(path).copied().unwrap_or(headings.len());
                    if at == headings.len() {
                        places.insert(path.to_owned(), at);
                        headings.push(path.to_owned());
                        cells.push(String::new());
                    }
                    cells[at] = text;
                });
                cells
            };
            rows.push((line, found.map(cells)));
        }
        Ok(Block::parsed(&headings, rows))
    })
}

pub(super) fn open(start: &str, from: Text) -> Fallible<Format> {
    let (from, opening) = (BufReader::new(from), opening(start));
    let mut filled = start.lines().filter(|line| !line.trim().is_empty());
    let is_whole = |line: &str| line.starts_with('{') && parse(line.as_bytes()).is_ok();
    if opening.starts_with("[{") || opening == "[[{" || opening == "[[]" {
        return Ok(tabulate(elements(from)));
    }
    if timed(start).is_some() || (filled.clone().count() > 1 && filled.by_ref().take(3).any(is_whole)) {
        return Ok(tabulate(lines(from)));
    }
    let mut rows = Vec::new();
    for whole in serde_json::Deserializer::from_reader(from).into_iter::<Json>() {
        let whole = whole.map_err(|cause| format!("it is not JSON: {cause}"))?;
        rows.extend(document::rows(&whole).unwrap_or_else(|| vec![whole]));
    }
    let mut rows = (1..).zip(rows.into_iter().map(Ok));
    Ok(tabulate(move || Ok(rows.next())))
}
