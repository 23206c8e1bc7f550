//! The kinds `classify` and `regress`.

use flow::plan::{Blueprint, Draft, Fault, Kind, Member, Site, Takes};
use flow::{Error, Operator, Output, Record, Reject, Schema, Stage, Time, Type, Value};
use models::Target;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FORMAT, Fitted, numeric, row};
use crate::blob;
use crate::field::{Field, Further};
use crate::sensors::series::{add_new, cell};

/// Adds the class that the latest model of classes predicts. Its first input has the records, and its second the models
/// from `fit` or `blob_lookup`. Until there is one, the class is null. Live, no record waits for a model.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Classify {
    /// The field to add, `"class"` by default. Another, with `_model` after that name, has the model's name.
    adds: Option<String>,
}

/// Adds the number that the latest model of a number predicts, as `classify` does a class.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Regress {
    /// The field to add, `"prediction"` by default. Another, with `_model` after that name, has the model's name.
    adds: Option<String>,
}

impl Blueprint for Classify {
    const NAME: &str = "classify";
    const TAKES: Takes = Takes::Apart;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        build(site, self.adds.as_deref().unwrap_or("class"), Type::Text)
    }
}

impl Blueprint for Regress {
    const NAME: &str = "regress";
    const TAKES: Takes = Takes::Apart;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        build(site, self.adds.as_deref().unwrap_or("prediction"), Type::Number)
    }
}

/// Live, a model takes over when it arrives, so that a slow download holds no record up.
pub const fn kind<B: Blueprint>() -> Kind {
    fn plan<B: Blueprint>(draft: &mut Draft) -> Option<Vec<Member>> {
        let unawaited = draft.is_live.then_some(blob::PORT);
        Some((Kind::of::<B>().plan)(draft)?.into_iter().map(|member| Member { unawaited, ..member }).collect())
    }
    Kind { plan: plan::<B>, ..Kind::of::<B>() }
}

fn build(site: &mut Site, adds: &str, holds: Type) -> Result<Operator, Fault> {
    let has_models = matches!(&site.inputs[..], [_, (_, second)] if second.columns == blob::schema().columns);
    Fault::unless(has_models, "inputs", "two: the records, and then a `fit` or a `blob_lookup`")?;
    let mut output = site.input().plain();
    let place = add_new(&mut output, "adds", adds, holds)?;
    add_new(&mut output, "adds", &format!("{adds}_model"), Type::Text)?;
    site.output(output);
    Ok(Operator::stage(Applying { input: site.input(), place, wants_classes: holds == Type::Text }))
}

struct Applying {
    input: Schema,
    place: usize,
    wants_classes: bool,
}

#[derive(Serialize, Deserialize)]
struct Serving {
    name: Value,
    fitted: Fitted,
    /// Found again after a restart.
    #[serde(skip)]
    features: Vec<Field>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    serving: Option<Serving>,
    models: u64,
    unserved: u64,
}

impl Applying {
    fn features(&self, fitted: &Fitted) -> Result<Vec<Field>, String> {
        let missing = |name| format!("the model needs numbers in `{name}`, which the records lack");
        fitted.features.iter().map(|name| numeric(name, &self.input).ok_or_else(|| missing(name))).collect()
    }

    /// Gives nothing for a model of the other sort, which is for another stage.
    fn load(&self, blob: &Record) -> Result<Option<Serving>, String> {
        let [name, Value::Bytes(content)] = &blob.values[..] else { return Err("it has no `content`".into()) };
        let fitted: Fitted = FORMAT.open(content).map_err(|cause| cause.to_string())?;
        let target = if fitted.classes.is_empty() { Target::Number } else { Target::Classes(fitted.classes.len()) };
        if (fitted.model.target(), fitted.model.features()) != (target, fitted.features.len()) {
            return Err(models::Error::Damaged.to_string());
        }
        if self.wants_classes == fitted.classes.is_empty() {
            return Ok(None);
        }
        Ok(Some(Serving { name: name.clone(), features: self.features(&fitted)?, fitted }))
    }

    fn predict(&self, Serving { name, fitted, features }: &mut Serving, record: &Record) -> Result<[Value; 2], String> {
        if features.is_empty() {
            *features = self.features(fitted)?;
        }
        let prediction = fitted.model.predict_row(&row(features, record, &mut Further::default())?);
        let label = fitted.model.target().label(&prediction);
        let class = fitted.classes.get(label as usize).map(|class| Value::Text(class.as_str().into()));
        Ok([class.unwrap_or_else(|| cell(label.into())), name.clone()])
    }
}

impl Stage for Applying {
    type State = State;

    fn record(&self, state: &mut State, input: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        if input == 1 {
            match self.load(&record) {
                Ok(None) => {}
                Ok(serving) => (state.serving, state.models) = (serving, state.models + 1),
                Err(reason) => out.reject(Reject::new(record.values[0].text().unwrap_or_default(), reason, b"")),
            }
            return Ok(());
        }
        state.unserved += u64::from(state.serving.is_none());
        match state.serving.as_mut().map(|serving| self.predict(serving, &record)).transpose() {
            Ok(cells) => {
                record.values.splice(self.place..self.place, cells.unwrap_or_default());
                out.send(0, record);
            }
            Err(reason) => out.reject(self.input.reject(&record, reason)),
        }
        Ok(())
    }

    fn holds(&self, _: &State) -> Option<Time> {
        Some(Time::END)
    }

    /// The model goes on serving after an edit, if its features are still there.
    fn carry(&self, _: State, mut latest: State) -> State {
        latest.serving.take_if(|serving| self.features(&serving.fitted).is_err());
        latest
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "models": state.models, "unserved": state.unserved })
    }
}

#[cfg(test)]
mod tests {
    use flow::Seed;

    use super::*;
    use crate::learning::fit::Fit;
    use crate::testing::{conform, minute};

    fn schema() -> Schema {
        Schema::new([("x", Type::Number), ("y", Type::Number)])
    }

    fn point(at: i64, x: f64, y: f64) -> (usize, Record) {
        (0, Record::new("a".into(), minute(at), vec![cell(x), cell(y)]))
    }

    /// One for y = 2x at minute 1, and one for y = -x at minute 3.
    fn models(settings: &str) -> Vec<Record> {
        let fit: Fit = toml::from_str(&format!("features = ['x']\nlabel = 'y'\n{settings}")).unwrap();
        let batch = |(at, slope): (i64, f64)| (0..8).map(move |x| point(at, x.into(), slope * f64::from(x)));
        let points = [(1, 2.0), (3, -1.0)].into_iter().flat_map(batch).chain([point(4, 1.0, f64::NAN)]);
        conform(&fit.stage(schema(), Seed(1)).unwrap(), points.collect()).remove(0)
    }

    #[test]
    fn each_record_gets_the_latest_sound_model_of_its_sort() {
        let broken = blob::record("".into(), minute(3), "broken", *b"MIFT");
        let [lines, quartiles, classes] = [
            "model = 'lr'\nsettings.c = 1e6",
            "model = 'tree'\ntarget = 'quartiles'",
            "model = 'tree'\ntarget = 'classes'\ncount = 8",
        ]
        .map(models);
        let served = |wants_classes, models: &[Record]| -> Vec<_> {
            let blobs = lines.iter().chain(models).chain([&broken]).map(|blob| (1, blob.clone()));
            let mut inputs: Vec<_> = [0, 2, 4].map(|at| point(at, 6.0, 0.0)).into_iter().chain(blobs).collect();
            inputs.sort_by_key(|(_, record)| record.time);
            let sent = conform(&Applying { input: schema(), place: 2, wants_classes }, inputs).remove(0);
            let shown = |own: &Value| own.number().map(|own| format!("{own:.1}")).or(own.text().map(String::from));
            sent.iter().map(|record| shown(&record.values[2]).unwrap_or_default()).collect()
        };
        assert_eq!(served(false, &quartiles), ["", "12.0", "-6.0"]);
        assert_eq!(served(true, &quartiles), ["", "q4", "q1"]);
        assert_eq!(served(true, &classes), ["", "12.0", "-6.0"]);
    }
}
