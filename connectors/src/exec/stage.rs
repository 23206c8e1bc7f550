//! The kind `exec`.

use std::time::Duration;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Schema, Service, Span, Start, Type};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::Ordered;
use stages::payload::{Decoder, Decoding};

use super::Program;

/// Runs a program that reads a line of JSON for each record, and answers it with one line: an object for a record,
/// a list for several, `null` for none, or a string with the reason to reject it. Its answers are logged.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Exec {
    /// The program and its arguments. It runs in the pipeline's folder, with no shell.
    command: Vec<String>,
    /// For how long it may be silent while an answer is due.
    #[serde(default = "a_minute")]
    timeout: Span,
    /// Fields of its answers with their types, so that later stages are checked against them. Others are kept too.
    #[serde(default)]
    fields: Ordered<Type>,
}

fn a_minute() -> Span {
    Span::minutes(1)
}

impl Blueprint for Exec {
    const NAME: &'static str = "exec";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(!self.command.is_empty(), "command", "a list such as [\"python3\", \"stage.py\"]")?;
        Fault::unless(self.timeout > Span::ZERO, "timeout", "longer than nothing")?;
        let decoder = Decoding { fields: self.fields, ..Decoding::default() }.decoder()?;
        site.output(decoder.schema.clone());
        let program = Program::new(self.command, site.path(""), Duration::from_micros(self.timeout.0.unsigned_abs()));
        Ok(Operator::service(Asking { program, records: Records { input: site.input(), decoder } }))
    }
}

struct Asking {
    program: Program,
    records: Records,
}

/// How records become lines, and answers records.
struct Records {
    input: Schema,
    decoder: Decoder,
}

impl Records {
    fn take(&self, cause: &Record, answer: &[u8], out: &mut Output) -> serde_json::Result<()> {
        let mut send = |object: &[u8]| {
            self.decoder.decode(&cause.key, cause.time, &object.into(), |read| match read {
                Ok(record) => out.send(0, Record { stamp: cause.stamp, ..record }),
                Err(reason) => out.reject(self.input.reject(cause, format!("in the answer, {reason}"))),
            });
        };
        if answer.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(answer).is_ok() {
            send(answer);
            return Ok(());
        }
        match serde_json::from_slice(answer) {
            Ok(Json::Null) => {}
            Ok(Json::String(reason)) => out.reject(self.input.reject(cause, reason)),
            Ok(Json::Array(several)) => several.iter().for_each(|one| send(one.to_string().as_bytes())),
            Ok(_) => send(answer),
            // Python writes NaN, which is one record's fault. Any other text is no answer, and shifts all that follow.
            Err(why) if answer.starts_with(b"{\"") || answer.starts_with(b"[{\"") => {
                out.reject(self.input.reject(cause, format!("the answer is not JSON: {why}")));
            }
            Err(why) => return Err(why),
        }
        Ok(())
    }
}

impl Service for Asking {
    fn start(&mut self, _: Start, _: &Json) -> Result<(), Error> {
        self.program.start()
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let (Self { program, records }, mut asked) = (self, Vec::with_capacity(call.records.len()));
        // The program works on the first lines while the rest are written, and on the rest while its answers are read.
        for portion in call.records.chunks(128) {
            let (mut lines, before) = (Vec::new(), asked.len());
            for record in portion {
                match records.input.write_line(record, &mut lines) {
                    Ok(()) => asked.push(record),
                    Err(reason) => out.reject(records.input.reject(record, reason)),
                }
            }
            program.send(lines, asked.len() - before)?;
        }
        let mut causes = asked.into_iter();
        program.receive(|answer| {
            causes.next().map_or(Ok(()), |cause| records.take(cause, answer, out)).map_err(|_| {
                let answer = String::from_utf8_lossy(answer);
                format!(
                    "wrote `{}`, which is not JSON; print anything else to standard error",
                    flow::excerpt(&answer, 200)
                )
            })
        })?;
        if call.is_last {
            program.stop();
        }
        Ok(())
    }
}
