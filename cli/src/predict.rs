use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use datasets::TableWriter;
use flow::plan::{OutletId, Registry, Surroundings, compile};
use flow::{Key, Record, Schema, Span, Type, Value};
use stages::{Example, SavedModel, Serving, Stream, prediction_columns, prediction_values};

use crate::pipeline::{drain, require_new};
use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .model file from a run's `models` folder, or one house's folder there for its latest model
    model: PathBuf,
    /// A file or a folder of the kind that the model was trained on
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// A new .csv or .parquet file [default: CSV on standard output]
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    /// The data's time zone [default: that of the house which the model served]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Add the model's inputs as columns, as an ONNX export takes them
    #[arg(long)]
    features: bool,
}

pub fn load(path: &Path) -> Result<SavedModel, Failure> {
    let files = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let path =
        &files.filter(|file| file.extension().is_some_and(|ending| ending == "model")).max().unwrap_or(path.into());
    let unusable =
        |cause: &dyn std::fmt::Display| Failure::call(format!("cannot load a model from {}: {cause}", path.display()));
    if path.is_dir() {
        return Err(unusable(&"it holds no .model file; a run's models are in models/houses/HOUSE and models/shared"));
    }
    SavedModel::open(&std::fs::read(path).map_err(|cause| unusable(&cause))?).map_err(|cause| unusable(&cause))
}

pub fn main(arguments: &Arguments, registry: &Registry) -> Result<(), Failure> {
    let model = load(&arguments.model)?;
    arguments
        .data
        .metadata()
        .map_err(|cause| Failure::call(format!("cannot read {}: {cause}", arguments.data.display())))?;
    let surroundings = Surroundings {
        file: "the model's pipeline".into(),
        data: Some(arguments.data.clone()),
        ..Surroundings::default()
    };
    let plan_with = |zones: &BTreeMap<Key, String>| {
        let text = model.pipeline(arguments.timezone.as_deref(), zones)?;
        compile(&text, &surroundings, registry).map_err(|problems| Failure::call(problems.messages().join("\n")))
    };
    // The houses in the data are known only from a first plan. Those that the model knows keep their own zones.
    let about = |plan: &flow::plan::Plan| plan.nodes[plan.nodes.len() - 1].outlets[0].schema.about.read::<Stream>();
    let (found, mut zones) = (about(&plan_with(&BTreeMap::new())?).map_err(Failure::run)?, model.stream.houses.clone());
    zones.retain(|house, _| found.houses.contains_key(house) && arguments.timezone.is_none());
    let plan = plan_with(&zones)?;
    if model.stream.simulated {
        tell("note: this model was trained on simulated data");
    }

    let inputs = ["minute_of_week"]
        .into_iter()
        .chain(model.stream.features.iter().map(String::as_str))
        .filter(|_| arguments.features);
    let columns =
        [prediction_columns(&model.stream.target), Schema::new(inputs.map(|name| (name, Type::Number))).columns]
            .concat();
    let mut writer = match &arguments.to {
        Some(path) => require_new(path)
            .and_then(|()| TableWriter::create(path, &columns, &found.credits).map_err(Failure::call))?,
        None => TableWriter::print(&columns)?,
    };
    let mut houses = BTreeMap::<Key, Serving>::new();
    drain(&plan, registry, &[OutletId { node: plan.nodes.len() - 1, outlet: 0 }], |record| {
        let example =
            Example::read(&record).ok_or_else(|| flow::Error::damaged("the model's pipeline makes no features"))?;
        let Some(served) = model.serve(houses.entry(record.key.clone()).or_default(), record.time, &example) else {
            return Ok(());
        };
        let label = example.label.filter(|_| model.stream.horizon == Span::ZERO);
        let inputs = [f32::from(example.minute_of_week)].into_iter().chain(example.features.iter().copied());
        let cells = inputs
            .filter(|_| arguments.features)
            .map(|x| if x.is_nan() { Value::Null } else { Value::Number(x.into()) });
        writer.write(Record {
            values: prediction_values(&model.stream.target, served, label).into_iter().chain(cells).collect(),
            ..record
        })
    })?;
    writer.finish()?;
    arguments.to.iter().try_for_each(|to| print(format_args!("Wrote the predictions to {}\n", to.display())))
}
