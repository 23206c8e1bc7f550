use std::ops::Range;

use ndarray::Axis;
use rayon::prelude::*;

use crate::{
    Error, Examples, Folds, Model, Settings,
    sample::{Sample, Table},
};

/// Fits a model on all the examples.
pub fn fit(settings: &Settings, examples: &Examples, seed: u64) -> Result<Model, Error> {
    let table = checked_table(settings, examples)?;
    Ok(Model::fit(settings, &whole_sample(&table)?, seed))
}

/// For each row, the probability from the model that [`fit`] gives on the other folds.
///
/// Where the other folds hold one class, the probability is 0 or 1; where they have no weight at all, it is 0.5.
pub fn cross_validate(settings: &Settings, examples: &Examples, folds: &Folds, seed: u64) -> Result<Vec<f32>, Error> {
    let table = checked_table(settings, examples)?;
    let folds = checked_folds(examples, folds)?;
    Ok(out_of_fold(settings, examples, &table, folds, seed))
}

/// The results of [`fit`] and [`cross_validate`], with the rows merged and sorted once for both.
pub fn validate_and_fit(
    settings: &Settings,
    examples: &Examples,
    folds: &Folds,
    seed: u64,
) -> Result<(Model, Vec<f32>), Error> {
    let table = checked_table(settings, examples)?;
    let sample = whole_sample(&table)?;
    let folds = checked_folds(examples, folds)?;
    Ok(rayon::join(|| Model::fit(settings, &sample, seed), || out_of_fold(settings, examples, &table, folds, seed)))
}

fn checked_table<'a>(settings: &Settings, examples: &'a Examples) -> Result<Table<'a>, Error> {
    settings.check()?;
    examples.check()?;
    Ok(Table::new(examples))
}

fn checked_folds(examples: &Examples, folds: &Folds) -> Result<Vec<Range<usize>>, Error> {
    examples.check_length("folds", folds.rows())?;
    if folds.ranges().len() < 2 { Err(Error::TooFewFolds) } else { Ok(folds.ranges().collect()) }
}

fn whole_sample<'a>(table: &'a Table) -> Result<Sample<'a>, Error> {
    let sample = table.without(0..0);
    if sample.has(false) && sample.has(true) { Ok(sample) } else { Err(Error::OneClass) }
}

fn out_of_fold(
    settings: &Settings,
    examples: &Examples,
    table: &Table,
    folds: Vec<Range<usize>>,
    seed: u64,
) -> Vec<f32> {
    let predict = |fold: Range<usize>| {
        let sample = table.without(fold.clone());
        let held_out = examples.x.slice_axis(Axis(0), fold.into());
        match (sample.has(false), sample.has(true)) {
            (true, true) => Model::fit(settings, &sample, seed).probabilities(held_out),
            (true, false) => vec![0.0; held_out.nrows()],
            (false, true) => vec![1.0; held_out.nrows()],
            (false, false) => vec![0.5; held_out.nrows()],
        }
    };
    folds.into_par_iter().flat_map_iter(predict).collect()
}
