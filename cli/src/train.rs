use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use datasets::Table;
use models::{Confusion, Examples, Folds, Kind, Settings, cross_validate};
use ndarray::Array2;
use serde_json::json;

use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A CSV, JSON, Parquet or workbook file. Every column of numbers or of a few words gives features
    table: PathBuf,
    /// The column to predict
    #[arg(long, value_name = "COLUMN")]
    label: String,
    /// One or more of lr, svm, knn, tree, forest, mlp and boost
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "lr,svm,knn,tree,forest,mlp,boost")]
    model: Vec<Kind>,
    /// point or comma, for a file in which no number shows what 1,234 means
    #[arg(long, value_name = "MARK", value_parser = crate::init::word::<datasets::Decimal>)]
    decimal: Option<datasets::Decimal>,
    /// The number of folds, each a run of consecutive rows
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(2..))]
    folds: u16,
    /// [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[arg(long, default_value_t = 42)]
    seed: u64,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let Table { features, values, labels, notes } =
        Table::read(&arguments.table, &arguments.label, arguments.decimal).map_err(Failure::call)?;
    notes.iter().for_each(|note| tell(format_args!("note: {note}")));
    if labels.len() < arguments.folds.into() {
        return Err(Failure::call(format!("{} labelled rows cannot fill {} folds", labels.len(), arguments.folds)));
    }
    let folds = Folds::contiguous(labels.len(), arguments.folds.into());
    let examples = Examples::new(
        Array2::from_shape_vec((labels.len(), features.len()), values).map_err(Failure::run)?,
        labels.clone(),
    );
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = arguments.threads.map_or(cores, |threads| threads.get().min(cores));
    rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global().map_err(Failure::run)?;

    let mut results = Vec::new();
    for kind in &arguments.model {
        let (began, mut confusion) = (Instant::now(), Confusion::default());
        let probabilities =
            cross_validate(&Settings::new(*kind), &examples, &folds, arguments.seed).map_err(Failure::run)?;
        probabilities.iter().zip(&labels).for_each(|(probability, label)| confusion.add(*probability > 0.5, *label));
        results.push((
            kind.to_string(),
            [confusion.mcc(), confusion.precision(), confusion.recall(), began.elapsed().as_secs_f64()],
        ));
    }
    if arguments.json {
        let entry =
            |(name, [mcc, _, _, seconds]): (String, [f64; 4])| (name, json!({ "seconds": seconds, "mcc": mcc }));
        return print(format_args!("{}\n", serde_json::Value::Object(results.into_iter().map(entry).collect())));
    }
    let row = |(name, figures): (String, [f64; 4])| {
        [name].into_iter().chain(figures.map(|figure| format!("{figure:.3}"))).collect()
    };
    print(report::table(&["model", ">MCC", ">precision", ">recall", ">seconds"], results.into_iter().map(row)))
}
