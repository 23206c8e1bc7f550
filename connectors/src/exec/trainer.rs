//! The kind `exec_trainer`.

use std::time::Duration;

use flow::plan::{Draft, Kind, Member, Opening, Port};
use flow::{Call, Error, Operator, Output, Seed, Service, Span, Spread, Start};
use models::{Examples, Model, Portable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::{Lesson, Stream};

use super::Program;

pub(crate) const TRAINER: Kind = Kind::new::<Settings>("exec_trainer", plan, open).reads(&["batches"]);

/// Has a program compete as a trainer, under this stage's name. It reads a line of JSON with labelled rows, and answers with
/// a line that holds its model as dense layers or trees. That model is validated and served like any other.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The program and its arguments. It runs in the pipeline's folder, with no shell.
    command: Vec<String>,
    /// How long it may take for one model.
    timeout: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self { command: Vec::new(), timeout: Span::minutes(10) }
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    draft.require(!settings.command.is_empty(), "command", "a list such as [\"python3\", \"train.py\"]");
    draft.require(settings.timeout > Span::ZERO, "timeout", "above zero");
    let (schema, stream): (_, Stream) = draft.only("batches")?;
    Some(vec![Member::new(&settings, [Port::new("answers", schema)]).based_on(stream.basis()).spread(Spread::Asked)])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let Settings { command, timeout } = opening.settings()?;
    let timeout = Duration::from_micros(timeout.0.unsigned_abs());
    let program = Program::new(command, opening.plan.local.folder.clone(), timeout);
    Ok(Operator::service(Trainer { program, stream: opening.about("batches")?, seed: opening.seed() }))
}

struct Trainer {
    program: Program,
    stream: Stream,
    seed: Seed,
}

#[derive(Serialize)]
struct Question<'a> {
    target: &'a stages::Target,
    features: &'a [String],
    /// A missing value becomes null.
    rows: Vec<Vec<f32>>,
    labels: &'a [f32],
    weights: Vec<f32>,
    seed: u32,
}

impl Trainer {
    /// The program's model, or its reason for having none.
    fn fit(&mut self, examples: &Examples, seed: u64) -> Result<Result<Model, String>, Error> {
        let (Stream { target, features, .. }, weights) = (&self.stream, examples.weights());
        // Penalties and smallest leaves are meant for rows that weigh 1 on average.
        let mean = weights.iter().sum::<f32>() / weights.len() as f32;
        let weights = weights.iter().map(|weight| weight / mean).collect();
        let rows = examples.x().outer_iter().map(|row| row.to_vec()).collect();
        let question = Question { target, features, rows, labels: examples.labels(), weights, seed: seed as u32 };
        let mut line = serde_json::to_vec(&question)?;
        line.push(b'\n');
        let answer = self.program.ask(line)?;
        if let Ok(reason) = serde_json::from_slice(&answer) {
            return Ok(Err(reason));
        }
        let portable = serde_json::from_slice::<Portable>(&answer).map_err(|cause| match cause.is_syntax() {
            true => {
                let line = String::from_utf8_lossy(answer.trim_ascii());
                format!("{:?} is no JSON; print anything else to standard error", flow::excerpt(&line, 60))
            }
            false => cause.to_string(),
        });
        let model =
            portable.and_then(|own| own.check(features.len(), target.learnt()).map_err(|cause| cause.to_string()));
        model.map(Ok).map_err(|cause| self.program.fail(format!("answered with no usable model: {cause}")))
    }
}

impl Service for Trainer {
    fn start(&mut self, _: Start, _: &Json) -> Result<(), Error> {
        self.program.start()
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        for batch in &call.records {
            let lesson = Lesson::read(batch, self.stream.target.learnt(), self.seed)?;
            out.send(0, lesson.answer(batch, |examples| self.fit(examples, lesson.seed))?);
        }
        if call.is_last {
            self.program.stop();
        }
        Ok(())
    }
}
