use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use datasets::Table;
use models::{Examples, Folds, Kind, Scorecard, Settings, Target, cross_validate};
use ndarray::Array2;
use serde_json::json;
use stages::TargetKind;

use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A CSV, JSON, Parquet or workbook file. Every column of numbers or of a few words gives features
    table: PathBuf,
    /// The column to predict
    #[arg(long, value_name = "COLUMN")]
    label: String,
    /// presence, classes or number [default: what the label's values suggest]
    #[arg(long, value_name = "KIND", value_parser = crate::init::word::<TargetKind>)]
    target: Option<TargetKind>,
    /// One or more kinds of model
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_values_t = Kind::known())]
    model: Vec<Kind>,
    /// point or comma, for a file in which no number shows what 1,234 means
    #[arg(long, value_name = "MARK", value_parser = crate::init::word::<datasets::Decimal>)]
    decimal: Option<datasets::Decimal>,
    /// The number of folds, each a run of consecutive rows
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(2..))]
    folds: u16,
    /// How many threads train [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The same seed gives the same models
    #[arg(long, default_value_t = 42)]
    seed: u64,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// Each with its heading. The first is the one that counts.
fn scores(target: Target, Scorecard { binary, classes, numbers }: &Scorecard) -> Vec<(&'static str, f64)> {
    match target {
        Target::Binary => {
            vec![(">MCC", binary.mcc()), (">precision", binary.precision()), (">recall", binary.recall())]
        }
        Target::Classes(_) => vec![(">MCC", classes.mcc()), (">accuracy", classes.accuracy())],
        Target::Number => vec![(">RMSE", numbers.rmse()), (">MAE", numbers.mae())],
    }
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let Table { features, values, target, labels, notes } =
        Table::read(&arguments.table, &arguments.label, arguments.target, arguments.decimal).map_err(Failure::call)?;
    notes.iter().for_each(|note| tell(format_args!("note: {note}")));
    if labels.len() < arguments.folds.into() {
        return Err(Failure::call(format!("{} labelled rows cannot fill {} folds", labels.len(), arguments.folds)));
    }
    let folds = Folds::contiguous(labels.len(), arguments.folds.into());
    let target = target.learnt();
    let examples = Examples::of(
        target,
        Array2::from_shape_vec((labels.len(), features.len()), values).map_err(Failure::run)?,
        labels.clone(),
    );
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = arguments.threads.map_or(cores, |threads| threads.get().min(cores));
    rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global().map_err(Failure::run)?;

    let mut results = Vec::new();
    for kind in &arguments.model {
        let (began, mut card) = (Instant::now(), Scorecard::default());
        let predictions =
            cross_validate(&Settings::new(*kind), &examples, &folds, arguments.seed).map_err(Failure::run)?;
        for (prediction, label) in predictions.chunks(target.width()).zip(&labels) {
            card.add(target, target.label(prediction).into(), (*label).into());
        }
        results.push((kind.to_string(), scores(target, &card), began.elapsed().as_secs_f64()));
    }
    if arguments.json {
        let key = if target == Target::Number { "rmse" } else { "mcc" };
        let entries =
            results.into_iter().map(|(name, scores, seconds)| (name, json!({ "seconds": seconds, key: scores[0].1 })));
        return print(format_args!("{}\n", serde_json::Value::Object(entries.collect())));
    }
    let named = scores(target, &Scorecard::default()).into_iter().map(|(heading, _)| heading);
    let rows = results.into_iter().map(|(name, scores, seconds)| {
        let figures = scores.into_iter().map(|(_, score)| score).chain([seconds]);
        [name].into_iter().chain(figures.map(|figure| format!("{figure:.3}"))).collect()
    });
    print(report::table(&["model"].into_iter().chain(named).chain([">seconds"]).collect::<Vec<_>>(), rows))
}
