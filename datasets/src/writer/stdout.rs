//! The `stdout` kind.

use std::io::{self, Write};

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Service, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Lines, Style};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    /// An object on each line.
    #[default]
    Json,
    /// With a header.
    Csv,
}

/// Prints each record. After a crash, the last ones may be printed again. The run's summary goes to standard error.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stdout {
    format: Format,
}

impl Blueprint for Stdout {
    const NAME: &'static str = "stdout";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let style = if let Format::Csv = self.format { Style::Delimited(b',') } else { Style::JsonLines };
        Ok(Operator::service(Printer(Lines::new(style, site.input()))))
    }
}

struct Printer(Lines);

impl Service for Printer {
    fn start(&mut self, _: Start, position: &Json) -> Result<(), Error> {
        self.0.written = Deserialize::deserialize(position).unwrap_or_default();
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let (text, mut to) = (self.0.text(call, out)?, io::stdout().lock());
        let printed = to.write_all(&text).and_then(|()| to.flush());
        printed.map_err(|cause| Error::failed(format!("cannot write to standard output: {cause}")))
    }

    fn position(&self) -> Json {
        serde_json::json!(self.0.written)
    }
}
