use std::ops::Range;

use ndarray::Axis;
use rayon::prelude::*;

use crate::{
    Error, Examples, Folds, Model, Settings, Target,
    sample::{Sample, Table},
};

/// Fits a model on all the examples.
pub fn fit(settings: &Settings, examples: &Examples, seed: u64) -> Result<Model, Error> {
    let table = checked_table(settings, examples)?;
    Model::fit(settings, whole_sample(&table)?, seed)
}

/// For each row, the prediction of the model that [`fit`] gives on the other folds.
///
/// Where the other folds hold one class, that class is certain; where they have no weight at all, every class is as likely.
pub fn cross_validate(settings: &Settings, examples: &Examples, folds: &Folds, seed: u64) -> Result<Vec<f32>, Error> {
    let table = checked_table(settings, examples)?;
    let folds = checked_folds(examples, folds)?;
    out_of_fold(settings, examples, &table, folds, seed)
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
    let (model, predictions) =
        rayon::join(|| Model::fit(settings, sample, seed), || out_of_fold(settings, examples, &table, folds, seed));
    Ok((model?, predictions?))
}

pub(crate) fn checked_table<'a>(settings: &Settings, examples: &'a Examples) -> Result<Table<'a>, Error> {
    settings.check()?;
    examples.check()?;
    Ok(Table::new(examples))
}

fn checked_folds(examples: &Examples, folds: &Folds) -> Result<Vec<Range<usize>>, Error> {
    examples.check_length("folds", folds.rows())?;
    if folds.ranges().len() < 2 { Err(Error::TooFewFolds) } else { Ok(folds.ranges().collect()) }
}

pub(crate) fn whole_sample<'a>(table: &'a Table) -> Result<Sample<'a>, Error> {
    let sample = table.without(0..0);
    match sample.target {
        Target::Number if sample.size == 0 => Err(Error::NoRows),
        Target::Binary | Target::Classes(_) if !sample.varies() => Err(Error::OneClass),
        _ => Ok(sample),
    }
}

fn out_of_fold(
    settings: &Settings,
    examples: &Examples,
    table: &Table,
    folds: Vec<Range<usize>>,
    seed: u64,
) -> Result<Vec<f32>, Error> {
    let predict = |fold: Range<usize>| {
        let model = Model::fit(settings, table.without(fold.clone()), seed)?;
        Ok(model.predict_rows(examples.x.slice_axis(Axis(0), fold.into())))
    };
    // Gathered first, so that the error is that of the earliest fold on any number of threads.
    let folds: Vec<Result<_, Error>> = folds.into_par_iter().map(predict).collect();
    Ok(folds.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}
