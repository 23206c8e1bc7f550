//! What is wrong with a pipeline file, and where.

use std::fmt;
use std::ops::Range;

use annotate_snippets::renderer::DecorStyle;
use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::compile::Top;

/// A file that is no TOML at all has several on each line.
const MOST_SYNTAX_ERRORS: usize = 5;

/// A place in a stage's table. If the file leaves it out, the nearest enclosing place is shown.
#[derive(Clone, Copy, Debug)]
pub enum Spot<'a> {
    /// The value at this path of keys.
    Value(&'a [&'a str]),
    /// The last key of this path.
    Key(&'a [&'a str]),
    /// This string in the list at this path.
    Item(&'a [&'a str], &'a str),
}

impl Spot<'_> {
    pub(super) fn locate(self, table: &Spanned<DeValue>) -> Range<usize> {
        let (Self::Value(path) | Self::Key(path) | Self::Item(path, _)) = self;
        let (mut key_span, mut value) = (table.span(), table);
        for step in path {
            match value.get_ref().as_table().and_then(|table| table.get_key_value(*step)) {
                Some((key, inner)) => (key_span, value) = (key.span(), inner),
                None => return key_span,
            }
        }
        match (self, value.get_ref()) {
            (Self::Key(_), _) => key_span,
            (Self::Item(_, text), DeValue::Array(items)) => {
                items.iter().rfind(|item| item.get_ref().as_str() == Some(text)).unwrap_or(value).span()
            }
            _ => value.span(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Problem {
    span: Range<usize>,
    message: String,
    hint: String,
    /// Whether its line may hold a password, and so is only named.
    is_secret: bool,
}

#[derive(Debug)]
struct Text {
    file: String,
    text: &'static str,
    start: usize,
}

/// Every problem of one pipeline file. It prints with the offending lines.
#[derive(Debug, thiserror::Error)]
pub struct Problems {
    /// The pipeline, then its composites and the settings from the command line. Spans count through all of them.
    texts: Vec<Text>,
    found: Vec<Problem>,
    /// What a text from a variable means where no text is wanted, such as a number.
    pub(super) typed: Vec<Spanned<DeValue<'static>>>,
    /// Keys of the table being read that another reader has taken.
    pub(super) taken_keys: Vec<String>,
}

impl Problems {
    pub(super) fn new() -> Self {
        Self { texts: Vec::new(), found: Vec::new(), typed: Vec::new(), taken_keys: Vec::new() }
    }

    /// Reads one more text of the pipeline.
    pub(super) fn parse(&mut self, file: &str, text: String) -> Option<Spanned<DeValue<'static>>> {
        // Values of all texts end up in one tree, and a program makes few plans.
        let (text, start) = (&*text.leak(), self.texts.last().map_or(0, |last| last.start + last.text.len() + 1));
        self.texts.push(Text { file: file.into(), text, start });
        let (document, errors) = DeTable::parse_recoverable(text);
        let shift = |span: Range<usize>| span.start + start..span.end + start;
        for error in errors.iter().take(MOST_SYNTAX_ERRORS) {
            self.add(shift(error.span().unwrap_or_default()), error.message(), "");
        }
        errors.is_empty().then(|| moved(Spanned::new(0..0, DeValue::Table(document.into_inner())), &shift))
    }

    /// The text that holds a span, and the span within it.
    fn place(&self, span: &Range<usize>) -> (&Text, Range<usize>) {
        let own = &self.texts[self.texts.partition_point(|text| text.start <= span.start).saturating_sub(1)];
        let [start, end] = [span.start, span.end].map(|at| own.text.floor_char_boundary(at.saturating_sub(own.start)));
        (own, start..end)
    }

    /// The span of the byte at `offset` in a string, or of the whole string unless it is written as it reads.
    pub(super) fn within(&self, span: Range<usize>, string: &str, offset: usize) -> Range<usize> {
        let (own, local) = self.place(&span);
        let word = string.get(offset..).unwrap_or_default().find(|c: char| !c.is_alphanumeric() && c != '_');
        let length = word.unwrap_or(string.len().saturating_sub(offset)).max(1);
        own.text[local]
            .find(string)
            .map_or(span.clone(), |at| span.start + at + offset..span.start + at + offset + length)
    }

    pub fn count(&self) -> usize {
        self.found.len()
    }

    /// What is wrong, without the places.
    pub fn messages(&self) -> Vec<&str> {
        self.found.iter().map(|problem| problem.message.as_str()).collect()
    }

    pub(super) fn add(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        let (Text { text, .. }, local) = self.place(&span);
        let line = text[text[..local.start].rfind('\n').map_or(0, |end| end + 1)..]
            .lines()
            .next()
            .unwrap_or_default()
            .to_lowercase();
        let is_secret = line.replace("password_file", "").contains("password") || line.contains('@');
        let problem = Problem { span, message: message.into(), hint: hint.into(), is_secret };
        if !self.found.contains(&problem) {
            self.found.insert(self.found.partition_point(|other| other.span.start <= problem.span.start), problem);
        }
    }

    pub(super) fn unknown_key(&mut self, span: Range<usize>, key: &str, known: &[impl AsRef<str>]) {
        let hint = match schemars::schema_for!(Top).get("properties").and_then(|keys| keys.get(key)) {
            Some(_) => "this belongs at the top of the pipeline, before its first table".into(),
            None => suggest(key, known),
        };
        self.add(span, format!("unknown key `{key}`"), hint);
    }

    /// Reads `value` as a `T`. Serde stops at the first fault, so each faulty key is reported and
    /// taken out until the rest can be read. Gives `None` if that leaves a required key missing.
    pub(super) fn read<T: DeserializeOwned>(&mut self, value: &Spanned<DeValue>) -> Option<T> {
        self.read_with(value, |deserializer| T::deserialize(deserializer))
    }

    pub(super) fn read_with<'i, T>(
        &mut self,
        value: &Spanned<DeValue<'i>>,
        read: impl Fn(ValueDeserializer<'i>) -> Result<T, toml::de::Error>,
    ) -> Option<T> {
        let (mut value, mut removed) = (value.clone(), Vec::new());
        loop {
            let error = match read(value.clone().into_deserializer()) {
                Ok(read) => return Some(read),
                Err(error) => error,
            };
            // A flattened part is read without places, so the key is found by leaving each out in turn.
            let is_missing = |error: &toml::de::Error| error.message().starts_with("missing field");
            let is_cause = |key: &str| {
                let mut rest = value.clone();
                if let DeValue::Table(table) = rest.get_mut() {
                    table.remove(key);
                }
                read(rest.into_deserializer()).err().is_none_or(|left| left != error && !is_missing(&left))
            };
            let cause = || value.get_ref().as_table()?.iter().find(|(key, _)| is_cause(key.get_ref()));
            let span = error.span().filter(|span| *span != value.span());
            let span = span.or_else(|| Some(cause().filter(|_| !is_missing(&error))?.1.span())).unwrap_or(value.span());
            let typed = self.typed.iter().find(|typed| typed.span() == span);
            if typed.is_some_and(|typed| retype(&mut value, typed)) {
                continue;
            }
            let quoted: Vec<&str> = error.message().split('`').skip(1).step_by(2).collect();
            match (error.message().split(" `").next(), &quoted[..]) {
                (Some("missing field"), [key]) if removed.iter().any(|gone| gone == key) => {}
                (Some("missing field"), [key]) => self.add(span.clone(), format!("the key `{key}` is missing"), ""),
                (Some(what @ ("unknown field" | "unknown variant")), [given, known @ ..]) => {
                    let taken = self.taken_keys.iter().filter(|_| what == "unknown field").cloned();
                    let known: Vec<_> = known.iter().map(|name| name.to_string()).chain(taken).collect();
                    match what {
                        "unknown field" => self.unknown_key(span.clone(), given, &known),
                        _ => self.add(span.clone(), format!("unknown choice `{given}`"), suggest(given, &known)),
                    }
                }
                _ if error.message().ends_with("expected a sequence") => {
                    self.add(span.clone(), "this must be a list", "write it in brackets, such as [\"a\", \"b\"]")
                }
                _ => self.add(span.clone(), error.message(), ""),
            }
            removed.push(remove_at(value.get_mut(), span.start)?);
        }
    }
}

/// A value with all its spans changed.
pub(super) fn moved<'i>(
    value: Spanned<DeValue<'i>>,
    to: &impl Fn(Range<usize>) -> Range<usize>,
) -> Spanned<DeValue<'i>> {
    let entry = |(key, value): (Spanned<_>, _)| (Spanned::new(to(key.span()), key.into_inner()), moved(value, to));
    Spanned::new(
        to(value.span()),
        match value.into_inner() {
            DeValue::Table(table) => DeValue::Table(table.into_iter().map(entry).collect()),
            DeValue::Array(items) => DeValue::Array(items.into_iter().map(|item| moved(item, to)).collect()),
            plain => plain,
        },
    )
}

/// Puts a typed value in place of the text that has its span, and returns whether there was one.
fn retype<'i>(value: &mut Spanned<DeValue<'i>>, typed: &Spanned<DeValue<'i>>) -> bool {
    let is_here = value.span() == typed.span();
    match value.get_mut() {
        DeValue::Table(table) => table.iter_mut().any(|(_, inner)| retype(inner, typed)),
        DeValue::Array(items) => items.iter_mut().any(|inner| retype(inner, typed)),
        DeValue::String(_) if is_here => {
            *value = typed.clone();
            true
        }
        _ => false,
    }
}

/// Takes out the innermost key that covers this place in the file, and returns it.
fn remove_at(value: &mut DeValue, place: usize) -> Option<String> {
    let DeValue::Table(table) = value else { return None };
    if let Some(inner) = table.iter_mut().find_map(|(_, value)| remove_at(value.get_mut(), place)) {
        return Some(inner);
    }
    let (key, _) = table.iter().find(|(key, value)| key.span().contains(&place) || value.span().contains(&place))?;
    let key = key.get_ref().to_string();
    table.remove(key.as_str());
    Some(key)
}

/// The hint for a name that is not among the `known` ones.
pub fn suggest(given: &str, known: &[impl AsRef<str>]) -> String {
    let known = || known.iter().map(AsRef::as_ref);
    let distance = |name: &str| strsim::damerau_levenshtein(&given.to_lowercase(), &name.to_lowercase());
    match known().min_by_key(|name| distance(name)) {
        Some(name) if distance(name) <= given.len().max(name.len()).div_ceil(3) => format!("did you mean `{name}`?"),
        Some(_) => format!("choose from {}", known().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")),
        None => String::new(),
    }
}

/// Whether `given` is `meant` in another case, or with a letter added, left out or swapped with the next. Short names,
/// and those that differ in a letter or a number, are taken for siblings, such as `accel_x` and `accel_y`.
pub fn is_slip(given: &str, meant: &str) -> bool {
    let (given, meant) = (given.to_lowercase(), meant.to_lowercase());
    let is_sibling =
        strsim::hamming(&given, &meant) == Ok(1) || given.matches(char::is_numeric).ne(meant.matches(char::is_numeric));
    meant.len() >= 5 && !is_sibling && strsim::damerau_levenshtein(&given, &meant) <= 1
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Problem { span, message, hint, is_secret } in &self.found {
            let (Text { file, text, .. }, span) = self.place(span);
            if *is_secret {
                let line = 1 + text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
                writeln!(f, "error: {message}\n  {}:{line} (not shown, as it may hold a password) {hint}\n", file)?;
                continue;
            }
            let mark = AnnotationKind::Primary.span(span.clone()).label((!hint.is_empty()).then_some(hint));
            let snippet = Snippet::source(*text).path(file).annotation(mark);
            let report = [Level::ERROR.primary_title(message).element(snippet)];
            writeln!(f, "{}\n", Renderer::plain().decor_style(DecorStyle::Unicode).render(&report))?;
        }
        write!(f, "{} has {}", self.texts[0].file, crate::counted(self.count(), "error"))
    }
}
