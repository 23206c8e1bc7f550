use ndarray::{ArrayView2, Axis};
use rayon::prelude::*;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    Error, Kind, Settings,
    examples::MAX_FEATURES,
    knn::Knn,
    lr::Lr,
    mlp::Mlp,
    onnx::{Graph, Tensor},
    points::Points,
    sample::Sample,
    svm::Svm,
    trees::{Boost, Forest},
};

/// Rows that one thread predicts together.
const CHUNK: usize = 2048;

/// What every fitted model can do.
pub(crate) trait Classifier: Sync {
    /// The probability of each row, which must not depend on the other rows.
    fn predict(&self, rows: Points) -> Vec<f32>;

    /// The same for one row as the caller gave it. A model overrides this where allocating would be much of the cost.
    fn predict_one(&self, row: &[f32], features: usize) -> f32 {
        self.predict(Points::read_one(row, features))[0]
    }

    /// Adds to `graph` what `predict` does to `rows`, in which a value is finite or NaN.
    fn export(&self, graph: &mut Graph, rows: &Tensor, features: usize) -> Tensor;

    /// Whether the model can predict rows of this width. Loading asks, so that `predict` need not.
    fn is_sound(&self, features: usize) -> bool;
}

/// A fitted classifier. Deserialising one checks it, so a model that loads can always predict.
#[derive(Clone, Debug, Serialize)]
pub struct Model {
    features: usize,
    fitted: Fitted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fitted {
    Lr(Lr),
    Svm(Svm),
    Knn(Knn),
    Tree(Forest),
    Forest(Forest),
    Mlp(Mlp),
    Boost(Boost),
}

impl Model {
    /// The settings must have been checked, and the sample must hold both classes.
    pub(crate) fn fit(settings: &Settings, sample: &Sample, seed: u64) -> Self {
        let fitted = match settings {
            Settings::Lr(settings) => Fitted::Lr(Lr::fit(settings, sample)),
            Settings::Svm(settings) => Fitted::Svm(Svm::fit(settings, sample)),
            Settings::Knn(settings) => Fitted::Knn(Knn::fit(settings, sample)),
            Settings::Tree(settings) => Fitted::Tree(Forest::fit_one(settings, sample, seed)),
            Settings::Forest(settings) => Fitted::Forest(Forest::fit(settings, sample, seed)),
            Settings::Mlp(settings) => Fitted::Mlp(Mlp::fit(settings, sample, seed)),
            Settings::Boost(settings) => Fitted::Boost(Boost::fit(settings, sample, seed)),
        };
        Self { features: sample.features(), fitted }
    }

    pub fn kind(&self) -> Kind {
        self.classifier().0
    }

    /// The number of columns that the model was fitted on.
    pub fn features(&self) -> usize {
        self.features
    }

    /// The probability that `row` is positive; the model's class is positive above 0.5.
    ///
    /// A short row lacks the values of its last columns, and the excess of a long row is ignored.
    pub fn probability(&self, row: &[f32]) -> f32 {
        in_range(self.classifier().1.predict_one(row, self.features))
    }

    /// The [`probability`](Self::probability) of each row, to the bit, but faster.
    pub fn probabilities(&self, x: ArrayView2<f32>) -> Vec<f32> {
        let chunks: Vec<_> = x.axis_chunks_iter(Axis(0), CHUNK).collect();
        let predict = |chunk| self.predict(Points::read(chunk, self.features));
        match chunks[..] {
            [only] => predict(only),
            _ => chunks.into_par_iter().flat_map_iter(predict).collect(),
        }
    }

    /// An ONNX file that maps `features`, of shape `[N, columns]`, to `probability`, of shape `[N, 1]`.
    pub fn to_onnx(&self) -> Vec<u8> {
        let mut graph = Graph::new();
        let features = graph.input("features", self.features);
        let probability = graph.model(self, &features);
        graph.output("probability", &probability);
        graph.metadata("kind", self.kind().name());
        graph.finish()
    }

    pub(crate) fn export(&self, graph: &mut Graph, rows: &Tensor) -> Tensor {
        self.classifier().1.export(graph, rows, self.features)
    }

    fn predict(&self, rows: Points) -> Vec<f32> {
        self.classifier().1.predict(rows).into_iter().map(in_range).collect()
    }

    fn classifier(&self) -> (Kind, &dyn Classifier) {
        match &self.fitted {
            Fitted::Lr(model) => (Kind::Lr, model),
            Fitted::Svm(model) => (Kind::Svm, model),
            Fitted::Knn(model) => (Kind::Knn, model),
            Fitted::Tree(model) => (Kind::Tree, model),
            Fitted::Forest(model) => (Kind::Forest, model),
            Fitted::Mlp(model) => (Kind::Mlp, model),
            Fitted::Boost(model) => (Kind::Boost, model),
        }
    }
}

/// Damage can leave numbers that are finite, and so load, but whose sums overflow.
fn in_range(probability: f32) -> f32 {
    if probability.is_nan() { 0.5 } else { probability.clamp(0.0, 1.0) }
}

impl<'de> Deserialize<'de> for Model {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "Model")]
        struct Unchecked {
            features: usize,
            fitted: Fitted,
        }

        let Unchecked { features, fitted } = Unchecked::deserialize(deserializer)?;
        let model = Self { features, fitted };
        let (kind, classifier) = model.classifier();
        if (1..=MAX_FEATURES).contains(&features) && classifier.is_sound(features) {
            Ok(model)
        } else {
            Err(de::Error::custom(Error::Damaged(kind)))
        }
    }
}
