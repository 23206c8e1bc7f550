//! linfa's `Fit` and `Predict`, on the version of ndarray that linfa uses.

use linfa::{
    DatasetBase, Float,
    dataset::AsSingleTargets,
    traits::{Fit, PredictInplace},
};
use linfa_ndarray::{Array1, ArrayBase, Data, Ix2};

use crate::{Error, Examples, Model, Settings, fit};

/// linfa's `Fit` takes no seed.
const SEED: u64 = 42;

/// Gives the model that [`fit`] gives with seed 42, and uses the dataset's weights if it has any.
impl<D: Data<Elem: Float>, T: AsSingleTargets<Elem = bool>> Fit<ArrayBase<D, Ix2>, T, Error> for Settings {
    type Object = Model;

    fn fit(&self, dataset: &DatasetBase<ArrayBase<D, Ix2>, T>) -> Result<Model, Error> {
        let mut examples = Examples::new(converted(&dataset.records), dataset.targets.as_single_targets().to_vec());
        if !dataset.weights.is_empty() {
            examples = examples.weighted(dataset.weights.to_vec());
        }
        fit(self, &examples, SEED)
    }
}

/// linfa derives every form of `Predict` from this. A row is positive where its probability exceeds 0.5.
impl<D: Data<Elem: Float>> PredictInplace<ArrayBase<D, Ix2>, Array1<bool>> for Model {
    fn predict_inplace(&self, x: &ArrayBase<D, Ix2>, classes: &mut Array1<bool>) {
        *classes = self.predict_rows(converted(x).view()).into_iter().map(|probability| probability > 0.5).collect();
    }

    fn default_target(&self, x: &ArrayBase<D, Ix2>) -> Array1<bool> {
        Array1::default(x.nrows())
    }
}

impl From<linfa::Error> for Error {
    fn from(error: linfa::Error) -> Self {
        Self::Linfa(error.to_string())
    }
}

fn converted<F: Float>(x: &ArrayBase<impl Data<Elem = F>, Ix2>) -> ndarray::Array2<f32> {
    ndarray::Array2::from_shape_fn(x.dim(), |at| x[at].to_f32().unwrap_or(f32::NAN))
}

#[cfg(test)]
mod tests {
    use linfa::{
        Dataset,
        traits::{Fit, Predict},
    };
    use linfa_ndarray::{Array1, Array2, array};

    use crate::{Error, Kind, Settings};

    #[test]
    fn every_kind_fits_and_predicts_through_linfa() {
        let records = Array2::from_shape_fn((100, 2), |(row, column)| [row, row % 3][column] as f64);
        let dataset = Dataset::new(records, Array1::from_shape_fn(100, |row| row >= 50));
        for kind in Kind::ALL {
            let model = Settings::new(kind).fit(&dataset).unwrap();
            assert_eq!(model.predict(&array![[10.0, 1.0], [90.0, 0.0]]), array![false, true], "{kind}");
        }
    }

    #[test]
    fn a_dataset_brings_its_weights() {
        let dataset = Dataset::new(array![[0.0_f32], [0.0]], array![false, true]);
        let fit = |weights| Settings::new(Kind::Tree).fit(&dataset.clone().with_weights(weights));
        assert_eq!(fit(array![1.0, 3.0]).unwrap().probability(&[0.0]), 0.75);
        assert_eq!(fit(array![1.0, 0.0]).unwrap_err(), Error::OneClass);
    }
}
