//! One model of linfa or smartcore on five folds, as ../learners.py does for Python's libraries.

use std::time::Instant;

use linfa_ensemble::RandomForestParams;
use linfa_trees::DecisionTree;
use ndarray::{Array1, Array2, Axis, s};
use smartcore::ensemble::random_forest_classifier::RandomForestClassifier;
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linear::logistic_regression::LogisticRegression;
use smartcore::neighbors::knn_classifier::{KNNClassifier, KNNClassifierParameters};
use smartcore::svm::Kernels;
use smartcore::svm::svc::{SVC, SVCParameters};
use smartcore::tree::decision_tree_classifier::DecisionTreeClassifier;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

fn smartcore(model: &str, x: Array2<f64>, y: Array1<bool>, unseen: Array2<f64>) -> Fallible<Vec<bool>> {
    let dense =
        |rows: &Array2<f64>| DenseMatrix::new(rows.nrows(), rows.ncols(), rows.iter().copied().collect(), false);
    let (gamma, x, unseen) = (1.0 / x.ncols() as f64, dense(&x)?, dense(&unseen)?);
    let y: Vec<i32> = y.iter().map(|label| if *label { 1 } else { -1 }).collect();
    let predicted = match model {
        "lr" => LogisticRegression::fit(&x, &y, Default::default())?.predict(&unseen)?,
        "knn" => KNNClassifier::fit(&x, &y, KNNClassifierParameters::default().with_k(5))?.predict(&unseen)?,
        "tree" => DecisionTreeClassifier::fit(&x, &y, Default::default())?.predict(&unseen)?,
        "forest" => RandomForestClassifier::fit(&x, &y, Default::default())?.predict(&unseen)?,
        _ => {
            let settings = SVCParameters::default().with_kernel(Kernels::rbf().with_gamma(gamma));
            SVC::fit(&x, &y, &settings)?.predict(&unseen)?.into_iter().map(|class| class as i32).collect()
        }
    };
    Ok(predicted.into_iter().map(|class| class > 0).collect())
}

fn linfa(model: &str, x: Array2<f64>, y: Array1<bool>, unseen: Array2<f64>) -> Fallible<Vec<bool>> {
    if model == "lr" {
        use linfa::traits::{Fit, Predict};
        let fitted = linfa_logistic::LogisticRegression::default().fit(&linfa::Dataset::new(x, y))?;
        return Ok(fitted.predict(&unseen).to_vec());
    }
    use linfa_older::traits::{Fit, Predict};
    let (columns, examples) = (x.ncols() as f64, linfa_older::Dataset::new(x, y));
    let predicted: Array1<bool> = match model {
        "tree" => DecisionTree::params().fit(&examples)?.predict(&unseen),
        "forest" => {
            let forest = RandomForestParams::new(DecisionTree::params()).ensemble_size(100).bootstrap_proportion(1.0);
            forest.feature_proportion(columns.sqrt().recip()).fit(&examples)?.predict(&unseen)
        }
        _ => linfa_svm::Svm::<f64, bool>::params().gaussian_kernel(columns).fit(&examples)?.predict(&unseen),
    };
    Ok(predicted.to_vec())
}

fn main() -> Fallible<()> {
    let [_, library, model, file, features] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a library, a model, a file and its number of features".into());
    };
    let (bytes, features): (_, usize) = (std::fs::read(file)?, features.parse()?);
    let cells: Vec<_> = bytes.as_chunks().0.iter().map(|cell| f64::from(f32::from_le_bytes(*cell))).collect();
    let table = Array2::from_shape_vec((cells.len() / (features + 1), features + 1), cells)?;
    let (x, y, rows) =
        (table.slice(s![.., ..features]), table.column(features).mapv(|label| label > 0.5), table.nrows());
    let (learn, began, mut predicted) =
        (if library == "linfa" { linfa } else { smartcore }, Instant::now(), Vec::new());
    for fold in (0..5).map(|fold| fold * rows / 5..(fold + 1) * rows / 5) {
        let others: Vec<_> = (0..rows).filter(|row| !fold.contains(row)).collect();
        let seen = x.select(Axis(0), &others);
        let (mean, deviation) = (seen.mean_axis(Axis(0)).ok_or("no rows")?, seen.std_axis(Axis(0), 0.0));
        let unseen = (&x.slice(s![fold, ..]) - &mean) / &deviation;
        predicted.extend(learn(model, (seen - mean) / deviation, y.select(Axis(0), &others), unseen)?);
    }
    println!(r#"{{"seconds": {}, "predicted": {predicted:?}}}"#, began.elapsed().as_secs_f64());
    Ok(())
}
