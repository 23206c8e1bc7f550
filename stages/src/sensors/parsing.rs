//! What the stages share that make records of a message's text.

use flow::plan::{Fault, Site};
use flow::{Encoding, Error, Key, Operator, Output, Record, Reject, Schema, Stage, Time, Type, Value};

/// The cells of one record, with its key if the message names one.
pub(crate) type Parsed = (Option<Key>, Vec<Value>);

pub(crate) trait Parser: Send + 'static {
    fn schema(&self) -> &Schema;

    /// All records of a message that came at `time`.
    fn parse(&self, text: &str, time: Time) -> Result<Vec<Parsed>, String>;
}

/// A cell of this type from text.
pub(crate) fn from_text(text: &str, holds: Type) -> Result<Value, String> {
    match holds {
        Type::Text => Ok(Value::Text(text.into())),
        Type::Number if let Ok(number @ f64::MIN..=f64::MAX) = fast_float2::parse(text) => Ok(Value::Number(number)),
        _ if text.trim().is_empty() => Ok(Value::Null),
        _ => Value::from_json(&serde_json::from_str(text).unwrap_or_else(|_| text.into()), holds),
    }
}

fn find(setting: &str, name: &str, schema: &Schema) -> Result<usize, Fault> {
    schema.position(name).ok_or_else(|| Fault::no_field(&[setting], name, schema))
}

/// The place of the message, from the setting `field`.
pub(crate) fn message_in(input: &Schema, field: Option<&str>) -> Result<usize, Fault> {
    let at = field.map_or(Ok(0), |name| find("field", name, input))?;
    let is_text =
        || matches!(input.columns[at].holds, Type::Bytes | Type::Text | Type::Json | Type::Message(Encoding::Json));
    let is_clear = field.is_some() || input.columns.len() == 1;
    Fault::unless(is_clear && is_text(), "field", "the name of the field that holds the message as text").map(|()| at)
}

/// The reject for a record's `message`.
pub(crate) fn reject(record: &Record, reason: String, message: &[u8]) -> Reject {
    Reject::new(format!("{} at {}", record.key, record.time).trim_start(), reason, message)
}

pub(crate) struct Parsing<P> {
    parser: P,
    /// The places of the message in the input, and of the key in the output.
    message: usize,
    key: Option<usize>,
}

impl<P: Parser> Parsing<P> {
    /// From the settings `field` and `key`.
    pub fn at(site: &mut Site, parser: P, field: Option<&str>, key: Option<&str>) -> Result<Operator, Fault> {
        site.output(parser.schema().clone());
        Self::new(&site.input(), parser, field, key).map(Operator::stage)
    }

    pub fn new(input: &Schema, parser: P, field: Option<&str>, key: Option<&str>) -> Result<Self, Fault> {
        let message = message_in(input, field)?;
        Ok(Self { message, key: key.map(|name| find("key", name, parser.schema())).transpose()?, parser })
    }

    fn parse(&self, bytes: &[u8], time: Time) -> Result<Vec<Parsed>, String> {
        let text = str::from_utf8(bytes).map_err(|_| "the message is not UTF-8")?;
        let mut parsed = self.parser.parse(text.strip_prefix('\u{feff}').unwrap_or(text), time)?;
        let Some((at, column)) = self.key.map(|at| (at, &self.parser.schema().columns[at])) else { return Ok(parsed) };
        for (key, values) in &mut parsed {
            *key = Some(match &values[at] {
                Value::Null => return Err(format!("it has no `{}`", column.name)),
                Value::Text(text) => text.clone().into(),
                other => other.to_json(column.holds).to_string().as_str().into(),
            });
        }
        Ok(parsed)
    }
}

impl<P: Parser> Stage for Parsing<P> {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let bytes = match &record.values[self.message] {
            Value::Bytes(bytes) => &bytes[..],
            other => other.text().unwrap_or_default().as_bytes(),
        };
        match self.parse(bytes, record.time) {
            Ok(parsed) => parsed.into_iter().for_each(|(key, values)| {
                out.send(0, Record::new(key.unwrap_or_else(|| record.key.clone()), record.time, values));
            }),
            Err(reason) => out.reject(reject(&record, reason, bytes)),
        }
        Ok(())
    }
}

/// Each record of a message as its key and its cells, or else the reason for its reject.
#[cfg(test)]
pub(crate) fn parsed(parser: impl Parser, key: Option<&str>, message: &str) -> Result<serde_json::Value, String> {
    let stage = Parsing::new(&Schema::new([("payload", Type::Bytes)]), parser, None, key).unwrap();
    let record =
        Record::new("topic".into(), Time(1_700_000_000_000_000), vec![Value::Bytes(message.as_bytes().into())]);
    stage.parse(message.as_bytes(), record.time)?;
    let row = |record: &Record| {
        let fields = stage.parser.schema().fields(record).unwrap();
        [record.key.as_str().into()].into_iter().chain(fields.into_values()).collect::<serde_json::Value>()
    };
    Ok(crate::testing::conform(&stage, vec![(0, record)])[0].iter().map(row).collect())
}
