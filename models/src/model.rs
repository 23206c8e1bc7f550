use ndarray::{ArrayView2, Axis};
use rayon::prelude::*;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    Error, Kind, Settings, Target,
    dense::Dense,
    examples::MAX_FEATURES,
    knn::Knn,
    link::Link,
    lr::Lr,
    mlp::Mlp,
    onnx::{Attribute, Graph, Tensor},
    own::Loaded,
    points::Points,
    sample::Sample,
    svm::Svm,
    trees::{Boost, Forest},
};

/// Rows that one thread predicts together.
const CHUNK: usize = 2048;

/// A fitted function from a row to one number, whose meaning is given by the model's [`Link`].
pub(crate) trait Head: Sync {
    /// The output for each row, which must not depend on the other rows.
    fn predict(&self, rows: Points) -> Vec<f32>;

    /// The same for one row as the caller gave it. A head overrides this where allocating would be much of the cost.
    fn predict_one(&self, row: &[f32], features: usize) -> f32 {
        self.predict(Points::read_one(row, features))[0]
    }

    /// Adds to `graph` what `predict` does to `rows`, in which a value is finite or NaN.
    fn export(&self, graph: &mut Graph, rows: &Tensor, features: usize) -> Tensor;

    /// Whether the head can predict rows of this width. Loading asks, so that `predict` need not.
    fn is_sound(&self, features: usize) -> bool;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Fitted {
    Lr(Lr),
    Svm(Svm),
    Knn(Knn),
    Forest(Forest),
    Mlp(Mlp),
    Boost(Boost),
    Dense(Dense),
}

impl Fitted {
    /// The sample's labels are numbers or of two classes.
    fn new(settings: &Settings, sample: &Sample, link: Link, seed: u64) -> Self {
        match settings {
            Settings::Lr(settings) if sample.varies() => Self::Lr(Lr::fit(settings, sample)),
            Settings::Svm(settings) if sample.varies() => Self::Svm(Svm::fit(settings, sample)),
            Settings::Knn(settings) if sample.varies() => Self::Knn(Knn::fit(settings, sample)),
            Settings::Tree(settings) if sample.varies() => Self::Forest(Forest::fit_one(settings, sample, seed)),
            Settings::Forest(settings) if sample.varies() => Self::Forest(Forest::fit(settings, sample, seed)),
            Settings::Mlp(settings) if sample.varies() => Self::Mlp(Mlp::fit(settings, sample, seed)),
            Settings::Boost(settings) if sample.varies() => Self::Boost(Boost::fit(settings, sample, seed)),
            _ if sample.target == Target::Number => Self::Boost(Boost::default()),
            _ => Self::Boost(Boost::constant(link.constant(sample.labels.first().copied().unwrap_or(0.5)))),
        }
    }

    fn head(&self) -> &dyn Head {
        match self {
            Self::Lr(head) => head,
            Self::Svm(head) => head,
            Self::Knn(head) => head,
            Self::Forest(head) => head,
            Self::Mlp(head) => head,
            Self::Boost(head) => head,
            Self::Dense(head) => head,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Body {
    /// One for each number of a prediction.
    Heads(Vec<Fitted>),
    Own(Loaded),
}

/// A fitted model. Deserialising one checks it, so a model that loads can always predict.
#[derive(Clone, Debug, Serialize)]
pub struct Model {
    pub(crate) kind: Option<Kind>,
    pub(crate) features: usize,
    pub(crate) target: Target,
    pub(crate) link: Link,
    pub(crate) body: Body,
}

impl Model {
    /// The settings must have been checked. Each of several classes is learnt against the rest.
    pub(crate) fn fit(settings: &Settings, mut sample: Sample, seed: u64) -> Result<Self, Error> {
        let (kind, features, target) = (settings.kind(), sample.features(), sample.target);
        let (link, body) = match kind {
            Kind::Own(own) if sample.varies() => {
                (Link::identity(target), Body::Own(Loaded::fit(own, &sample.examples(), seed)?))
            }
            _ => {
                let link = match kind {
                    _ if target == Target::Number => sample.standardise(),
                    Kind::Knn | Kind::Tree | Kind::Forest => Link::Share,
                    _ => Link::LogOdds,
                };
                let head = |sample: &Sample| Fitted::new(settings, sample, link, seed);
                let heads = match target {
                    Target::Classes(count) => (0..count).into_par_iter().map(|at| head(&sample.against(at))).collect(),
                    _ => vec![head(&sample)],
                };
                (link, Body::Heads(heads))
            }
        };
        Ok(Self { kind: Some(kind), features, target, link, body })
    }

    /// None for a model that was [imported](crate::Portable).
    pub fn kind(&self) -> Option<Kind> {
        self.kind
    }

    /// The number of columns that the model was fitted on.
    pub fn features(&self) -> usize {
        self.features
    }

    pub fn target(&self) -> Target {
        self.target
    }

    /// The prediction for `row`, as [`Target`] describes it.
    ///
    /// A short row lacks the values of its last columns, and the excess of a long row is ignored.
    pub fn predict_row(&self, row: &[f32]) -> Vec<f32> {
        let mut prediction = vec![0.0; self.target.width()];
        self.predict_into(row, &mut prediction);
        prediction
    }

    /// The first number of [`predict_row`](Self::predict_row), which for a binary target is all of it and allocates nothing.
    pub fn probability(&self, row: &[f32]) -> f32 {
        if self.target.width() > 1 {
            return self.predict_row(row)[0];
        }
        let mut prediction = [0.0];
        self.predict_into(row, &mut prediction);
        prediction[0]
    }

    fn predict_into(&self, row: &[f32], prediction: &mut [f32]) {
        match &self.body {
            Body::Heads(heads) => (prediction.iter_mut().zip(heads))
                .for_each(|(output, fitted)| *output = fitted.head().predict_one(row, self.features)),
            Body::Own(own) => own.predict(&Points::read_one(row, self.features).values, prediction),
        }
        self.link.apply(self.target, prediction);
    }

    /// What [`predict_row`](Self::predict_row) gives for each row, one after another, to the bit but faster.
    pub fn predict_rows(&self, x: ArrayView2<f32>) -> Vec<f32> {
        let chunks: Vec<_> = x.axis_chunks_iter(Axis(0), CHUNK).collect();
        let predict = |chunk| self.predict_points(Points::read(chunk, self.features));
        match chunks[..] {
            [only] => predict(only),
            _ => chunks.into_par_iter().flat_map_iter(predict).collect(),
        }
    }

    fn predict_points(&self, rows: Points) -> Vec<f32> {
        let Body::Heads(heads) = &self.body else { return rows.rows().flat_map(|row| self.predict_row(row)).collect() };
        let mut outputs = vec![0.0; rows.len() * heads.len()];
        for (at, rows) in std::iter::repeat_n(rows, heads.len()).enumerate() {
            let column = outputs.iter_mut().skip(at).step_by(heads.len());
            column.zip(heads[at].head().predict(rows)).for_each(|(output, value)| *output = value);
        }
        outputs.chunks_exact_mut(heads.len()).for_each(|row| self.link.apply(self.target, row));
        outputs
    }

    /// An ONNX file that maps `features`, of shape `[N, columns]`, to `probability` or for a number to `value`, with a
    /// prediction in each row.
    pub fn to_onnx(&self) -> Result<Vec<u8>, Error> {
        let mut graph = Graph::new();
        let features = graph.input("features", self.features);
        let predictions = graph.model(self, &features)?;
        let name = if self.target == Target::Number { "value" } else { "probability" };
        graph.output(name, &predictions, self.target.width());
        self.kind.inspect(|kind| graph.metadata("kind", kind.name()));
        Ok(graph.finish())
    }

    pub(crate) fn export(&self, graph: &mut Graph, rows: &Tensor) -> Result<Tensor, Error> {
        let columns: Vec<_> = match &self.body {
            Body::Heads(heads) => heads.iter().map(|fitted| fitted.head().export(graph, rows, self.features)).collect(),
            Body::Own(own) => return Err(Error::NoOnnx(own.kind())),
        };
        let outputs = graph.node_with("Concat", &columns.iter().collect::<Vec<_>>(), vec![("axis", Attribute::Int(1))]);
        Ok(self.link.export(self.target, graph, outputs))
    }

    pub(crate) fn is_sound(&self) -> bool {
        let is_whole = |heads: &[Fitted]| {
            heads.len() == self.target.width() && heads.iter().all(|fitted| fitted.head().is_sound(self.features))
        };
        (1..=MAX_FEATURES).contains(&self.features)
            && self.target.check().is_ok()
            && self.link.suits(self.target)
            && if let Body::Heads(heads) = &self.body { is_whole(heads) } else { true }
    }
}

impl<'de> Deserialize<'de> for Model {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(remote = "Model")]
        struct Unchecked {
            kind: Option<Kind>,
            features: usize,
            target: Target,
            link: Link,
            body: Body,
        }

        let model = Unchecked::deserialize(deserializer)?;
        if model.is_sound() { Ok(model) } else { Err(de::Error::custom(Error::Damaged)) }
    }
}
