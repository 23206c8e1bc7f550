//! JSON objects as rows: one on each line, or all in an array. Nested keys are joined with points.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use serde_json::Value as Json;

use super::{BLOCK_BYTES, BLOCK_CELLS, Block, Fallible, Format, Objects, Text, document};

pub(crate) enum Object {
    /// It may turn out to be no JSON, or no object.
    Text(Vec<u8>),
    Parsed(Json),
}

impl Object {
    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + 32,
            Self::Parsed(json) => 32 + json.as_object().map_or(0, |entries| entries.len() * 128),
        }
    }

    /// Its text, if that is plainly meant as an object.
    pub fn plain(&self) -> Option<&str> {
        let Self::Text(text) = self else { return None };
        str::from_utf8(text).ok().filter(|text| text.starts_with('{') && text.len() <= BLOCK_BYTES)
    }

    pub fn text(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Text(text) => text.trim_ascii().into(),
            Self::Parsed(json) => json.to_string().into_bytes().into(),
        }
    }

    pub fn json(&self) -> Result<Cow<'_, Json>, String> {
        match self {
            Self::Text(text) => parse(text).map(Cow::Owned),
            Self::Parsed(json) if json.is_object() => Ok(Cow::Borrowed(json)),
            Self::Parsed(_) => Err(NO_OBJECT.into()),
        }
    }
}

const NO_OBJECT: &str = "it is not a JSON object";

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

/// Python writes `NaN` and `Infinity` where JSON has only `null`.
fn without_nan(text: &str) -> String {
    let mut is_quoted = false;
    let mend = |part: &str| {
        let is_escaped = part.trim_end_matches('"').bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        match std::mem::replace(&mut is_quoted, is_escaped) {
            true => part.into(),
            false => {
                is_quoted = true;
                ["NaN", "-Infinity", "Infinity"].iter().fold(part.to_owned(), |part, word| part.replace(word, "null"))
            }
        }
    };
    text.split_inclusive('"').map(mend).collect()
}

fn parse(text: &[u8]) -> Result<Json, String> {
    if text.len() > BLOCK_BYTES {
        return Err("it is longer than the limit of 1 MB".into());
    }
    let text = str::from_utf8(text).map_err(|_| "the line is not UTF-8 text")?;
    let (time, message) = timed(text).map_or((None, text), |(time, message)| (Some(time), message));
    let read =
        serde_json::from_str(message).or_else(|cause| serde_json::from_str(&without_nan(message)).or(Err(cause)));
    let message: Json = read.map_err(|cause| format!("it is not JSON: {cause}"))?;
    let Json::Object(mut entries) = message else { return Err(NO_OBJECT.into()) };
    time.map(|time| entries.shift_insert(0, "time".into(), time.into()));
    Ok(Json::Object(entries))
}

fn lines(mut from: BufReader<Text>) -> Objects {
    let mut line = 0;
    Box::new(move || {
        loop {
            let mut text = Vec::new();
            line += 1;
            if from.by_ref().take(BLOCK_BYTES as u64 + 1).read_until(b'\n', &mut text)? == 0 {
                return Ok(None);
            }
            if !text.ends_with(b"\n") {
                from.skip_until(b'\n')?;
            }
            if !text.trim_ascii().is_empty() {
                return Ok(Some((line, Object::Text(text))));
            }
        }
    })
}

/// The outermost objects, in whatever arrays they are.
fn elements(from: BufReader<Text>) -> Objects {
    let (mut bytes, mut line) = (from.bytes(), 1);
    Box::new(move || {
        let (mut first, mut depth, mut is_quoted, mut is_escaped) = (line, 0, false, false);
        let mut text = Vec::new();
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
        Ok((!text.is_empty()).then_some((first, Object::Text(text))))
    })
}

/// Gathers objects under the keys of all so far.
pub(super) fn tabulate(mut next: Objects) -> Format {
    let (mut headings, mut places, mut entity) = (Vec::new(), HashMap::new(), None);
    Box::new(move || {
        let mut rows = Vec::new();
        while rows.len() * headings.len().max(4) < BLOCK_CELLS
            && let Some((line, found)) = next()?
        {
            let cells = |mut object: Cow<Json>| {
                // Home Assistant's history may name an entity only in its first state.
                if object.get("last_changed").is_some()
                    && let Json::Object(state) = object.to_mut()
                {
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
            let fault = |reason| (reason, String::from_utf8_lossy(&found.text()).into());
            rows.push((line, found.json().map(cells).map_err(fault)));
        }
        Ok(Block::parsed(&headings, rows))
    })
}

pub(super) fn open(start: &str, from: Text, has_lines: bool) -> Fallible<Objects> {
    let (from, opening) = (BufReader::with_capacity(1 << 16, from), opening(start));
    let mut filled = start.lines().filter(|line| !line.trim().is_empty());
    let is_whole = |line: &str| line.starts_with('{') && parse(line.as_bytes()).is_ok();
    if opening.starts_with("[{") || opening == "[[{" || opening == "[[]" {
        return Ok(elements(from));
    }
    if has_lines || timed(start).is_some() || (filled.clone().count() > 1 && filled.by_ref().take(3).any(is_whole)) {
        return Ok(lines(from));
    }
    let mut rows = Vec::new();
    for whole in serde_json::Deserializer::from_reader(from).into_iter::<Json>() {
        let whole = whole.map_err(|cause| format!("it is not JSON: {cause}"))?;
        rows.extend(document::rows(&whole).unwrap_or_else(|| vec![whole]));
    }
    let mut rows = (1..).zip(rows.into_iter().map(Object::Parsed));
    Ok(Box::new(move || Ok(rows.next())))
}
