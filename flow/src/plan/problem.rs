//! What is wrong with a pipeline file, and where.

use std::fmt;
use std::ops::Range;

use annotate_snippets::renderer::DecorStyle;
use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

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

/// Every problem of one pipeline file. It prints with the offending lines.
#[derive(Debug, thiserror::Error)]
pub struct Problems {
    file: String,
    text: String,
    found: Vec<Problem>,
    /// Keys of the table being read that another reader has taken.
    pub(super) taken_keys: Vec<String>,
}

impl Problems {
    pub(super) fn new(file: &str, text: &str) -> Self {
        Self { file: file.into(), text: text.into(), found: Vec::new(), taken_keys: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.found.len()
    }

    /// What is wrong, without the places.
    pub fn messages(&self) -> Vec<&str> {
        self.found.iter().map(|problem| problem.message.as_str()).collect()
    }

    pub(super) fn add(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        let start = self.text[..self.text.floor_char_boundary(span.start)].rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next().unwrap_or_default().to_lowercase();
        let is_secret = line.replace("password_file", "").contains("password") || line.contains('@');
        let problem = Problem { span, message: message.into(), hint: hint.into(), is_secret };
        if !self.found.contains(&problem) {
            self.found.insert(self.found.partition_point(|other| other.span.start <= problem.span.start), problem);
        }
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
            let span = error.span().unwrap_or(value.span());
            let quoted: Vec<&str> = error.message().split('`').skip(1).step_by(2).collect();
            match (error.message().split(" `").next(), &quoted[..]) {
                (Some("missing field"), [key]) if removed.iter().any(|gone| gone == key) => {}
                (Some("missing field"), [key]) => self.add(span.clone(), format!("the key `{key}` is missing"), ""),
                (Some(what @ ("unknown field" | "unknown variant")), [given, known @ ..]) => {
                    let taken = self.taken_keys.iter().filter(|_| what == "unknown field").cloned();
                    let known: Vec<_> = known.iter().map(|name| name.to_string()).chain(taken).collect();
                    let what = if what == "unknown field" { "key" } else { "choice" };
                    self.add(span.clone(), format!("unknown {what} `{given}`"), suggest(given, &known));
                }
                _ => self.add(span.clone(), error.message(), ""),
            }
            removed.push(remove_at(value.get_mut(), span.start)?);
        }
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
pub(super) fn suggest(given: &str, known: &[impl AsRef<str>]) -> String {
    let known = || known.iter().map(AsRef::as_ref);
    let distance = |name: &str| strsim::damerau_levenshtein(&given.to_lowercase(), &name.to_lowercase());
    match known().min_by_key(|name| distance(name)) {
        Some(name) if distance(name) <= given.len().max(name.len()).div_ceil(3) => format!("did you mean `{name}`?"),
        Some(_) => format!("choose from {}", known().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")),
        None => String::new(),
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Problem { span, message, hint, is_secret } in &self.found {
            if *is_secret {
                let line = 1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
                writeln!(
                    f,
                    "error: {message}\n  {}:{line} (not shown, as it may hold a password) {hint}\n",
                    self.file
                )?;
                continue;
            }
            let mark = AnnotationKind::Primary.span(span.clone()).label((!hint.is_empty()).then_some(hint));
            let snippet = Snippet::source(&self.text).path(&self.file).annotation(mark);
            let report = [Level::ERROR.primary_title(message).element(snippet)];
            writeln!(f, "{}\n", Renderer::plain().decor_style(DecorStyle::Unicode).render(&report))?;
        }
        write!(f, "{} has {} {}", self.file, self.count(), if self.count() == 1 { "error" } else { "errors" })
    }
}
