//! The kind `dedupe`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Key, Operator, Output, Record, Replica, Schema, Span, Spread, Stage, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::Keyed;
use crate::field::{Field, Further};

/// Drops a record if one with the same key and fields has passed lately.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dedupe {
    /// The fields that are compared. By default all, though not the record's time.
    by: Vec<String>,
    /// For how long a record that passed is remembered.
    ttl: Span,
    /// Whether to compare only with the key's last record, so that each change passes.
    consecutive: bool,
}

impl Default for Dedupe {
    fn default() -> Self {
        Self { by: Vec::new(), ttl: Span::hours(1), consecutive: false }
    }
}

struct Deduping {
    settings: Dedupe,
    by: Vec<Field>,
    input: Schema,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// By key, the last fields; or else nothing, by key and fields.
    passed: Keyed<Option<String>>,
    dropped: u64,
}

impl Blueprint for Dedupe {
    const NAME: &'static str = "dedupe";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(self.ttl > Span::ZERO, "ttl", "longer than nothing")?;
        let input = site.input();
        let by = self.by.iter().map(|name| Field::named(&["by"], name, &input)).collect::<Result<_, _>>()?;
        site.output(input.clone());
        Ok(Operator::stage(Deduping { settings: self, by, input }))
    }
}

impl Deduping {
    fn identity(&self, record: &Record) -> Result<String, String> {
        if self.by.is_empty() {
            // A character for each byte keeps payloads that are no text apart too.
            return Ok(postcard::to_vec(&record.values)
                .map_err(|cause| cause.to_string())?
                .into_iter()
                .map(char::from)
                .collect());
        }
        let mut further = Further::default();
        let values: Vec<Json> =
            self.by.iter().map(|field| field.json(record, &mut further)).collect::<Result<_, _>>()?;
        // Records with no id are not repeats of each other.
        if values.iter().all(Json::is_null) {
            Err(format!("it has no `{}`", self.settings.by[0]))
        } else {
            Ok(json!(values).to_string())
        }
    }
}

impl Stage for Deduping {
    type State = State;

    fn record(&self, state: &mut State, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        state.passed.forget(record.time);
        let (slot, identity) = match self.identity(&record) {
            Ok(identity) if self.settings.consecutive => (record.key.clone(), identity),
            Ok(identity) => (Key::from(format!("{identity}{}", record.key).as_str()), String::new()),
            Err(reason) => {
                out.reject(self.input.reject(&record, reason));
                return Ok(());
            }
        };
        let until = record.time + self.settings.ttl;
        let is_new = state.passed.update(&slot, until, |last, due| {
            let is_new = last.as_ref() != Some(&identity);
            if is_new {
                (*last, *due) = (Some(identity), until);
            }
            is_new
        });
        if is_new {
            out.send(0, record)
        } else {
            state.dropped += 1
        }
        Ok(())
    }

    fn adopt(&self, state: &mut State, other: State, replica: &Replica) -> Result<(), Error> {
        // A slot that is made of fields does not show its key, and does no harm where it is not needed.
        state.passed.adopt(other.passed, |slot| !self.settings.consecutive || replica.owns(slot));
        state.dropped += if replica.is_first() { other.dropped } else { 0 };
        Ok(())
    }

    fn holds(&self, _: &State) -> Option<Time> {
        Some(Time::END)
    }

    fn figures(&self, state: &State) -> Json {
        json!({ "dropped": state.dropped, "keys": state.passed.keys() })
    }
}
