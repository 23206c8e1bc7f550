//! A gateway that other stages feed. Each record is a reading of the house that its key names.

use datasets::{Channel, Name, Shapes, Shaping};
use flow::plan::{Draft, Member, Opening, Port};
use flow::{Error, Key, Operator, Output, Record, Schema, Span, Stage, Time, Type};
use stages::gateway::{Sample, State, Steps};
use stages::{FieldKind, Stream};

use super::topics::properties;
use super::{HOME, usual};

pub(super) fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let (shapes, inputs) = (Shapes::read(draft)?, draft.inputs()?);
    // Where the records' fields are known, those of numbers and flags are used unless others are named.
    let mut usual = usual::shaping();
    if inputs.iter().all(|(_, schema)| schema.encoding().is_none()) {
        let field = |column: &flow::Column| match column.holds {
            Type::Flag => Some(datasets::Field::of(&column.name, FieldKind::Flag)),
            Type::Number | Type::Integer => Some(datasets::Field::of(&column.name, FieldKind::Reading)),
            _ => None,
        };
        usual.fields = inputs[0]
            .1
            .known()
            .iter()
            .filter_map(field)
            .filter(|own| !["time", "house"].contains(&own.name.as_str()))
            .collect();
    }
    let shaping = shapes.over(draft, usual);
    let houses = shapes.timezones.iter().map(|(house, zone)| (house.as_str().into(), zone.clone())).collect();
    let stream = Stream { houses, live: draft.is_live, ..shaping.stream([""; 0]) };
    Some(vec![Member::new(&shaping, [Port::new("rows", stream.rows())]).based_on(stream.basis())])
}

pub(super) fn open(opening: &Opening) -> Result<Operator, Error> {
    let shaping: Shaping = opening.settings()?;
    let input = |input: &flow::plan::Input| {
        let schema = opening.plan.outlet(input.from).schema.clone();
        let channels = schema.known().iter().map(|column| shaping.channels(&Name::column(&column.name))).collect();
        (schema, channels)
    };
    let mut steps = shaping.steps();
    steps.silence = shaping.hold.max(Span::hours(2));
    Ok(Operator::stage(Fed {
        inputs: opening.node.inputs.iter().map(input).collect(),
        steps,
        is_live: opening.node.outlets[0].schema.about.json()["live"] == true,
        shaping,
    }))
}

struct Fed {
    shaping: Shaping,
    steps: Steps,
    is_live: bool,
    /// Each with the channels of its known columns.
    inputs: Vec<(Schema, Vec<Vec<Channel>>)>,
}

impl Fed {
    fn samples(&self, input: usize, record: &Record) -> Result<Vec<Sample>, String> {
        let ((schema, channels), mut samples) = (&self.inputs[input], Vec::new());
        for ((column, value), channels) in schema.known().iter().zip(&record.values).zip(channels) {
            for channel in channels {
                samples.extend(
                    channel.json(&value.to_json(column.holds)).map_err(|why| format!("in `{}`, {why}", column.name))?,
                );
            }
        }
        for own in properties("", &schema.rest(record)?.into()) {
            for channel in self.shaping.channels(&Name::property("", &own.path)) {
                samples.extend(channel.json(own.value).map_err(|why| format!("in `{}`, {why}", own.path))?);
            }
        }
        Ok(samples)
    }
}

impl Stage for Fed {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let house = if record.key.as_str().is_empty() { Key::from(HOME) } else { record.key.clone() };
        match self.samples(input, &record) {
            Ok(samples) => self.steps.add(state, &house, record.time, &samples, out),
            Err(reason) => out.reject(self.inputs[input].0.reject(&record, reason)),
        }
        Ok(())
    }

    /// Live, the watermark follows the clock. In a replay, a step waits for the next reading, which may never come.
    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        match (time, self.is_live) {
            (Time::END, _) => self.steps.finish(state, out),
            (_, true) => self.steps.close(state, time.floor(self.shaping.step), out),
            (_, false) => return Ok(state.open().unwrap_or(time.floor(self.shaping.step))),
        }
        Ok(if time == Time::END { time } else { time.floor(self.shaping.step) })
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "houses": state.counts() })
    }
}
