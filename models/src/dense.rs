//! Fully connected layers that were trained elsewhere. One layer is a linear model.

use serde::{Deserialize, Serialize};

use crate::{
    model::Head,
    onnx::{Graph, Tensor},
    points::{Points, all_finite, is_known},
    scaler::Scaler,
    vector::sigmoid,
};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Activation {
    #[default]
    Identity,
    Relu,
    Tanh,
    Logistic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Layer {
    /// A row for each input, with a weight for each output.
    weights: Vec<Vec<f32>>,
    biases: Vec<f32>,
    #[serde(default)]
    activation: Activation,
}

impl Layer {
    /// The number of outputs, if the layer takes this many inputs and is whole.
    pub fn outputs(&self, inputs: usize) -> Option<usize> {
        let is_whole = |row: &Vec<f32>| row.len() == self.biases.len() && !row.is_empty() && all_finite(row);
        (self.weights.len() == inputs && self.weights.iter().chain([&self.biases]).all(is_whole))
            .then_some(self.biases.len())
    }

    /// The layer with only one of its outputs.
    pub fn only(&self, output: usize) -> Self {
        let weights = self.weights.iter().map(|row| vec![row[output]]).collect();
        Self { weights, biases: vec![self.biases[output]], activation: self.activation }
    }

    fn apply(&self, inputs: &[f32]) -> Vec<f32> {
        let mut sums = self.biases.clone();
        for (input, weights) in inputs.iter().zip(&self.weights) {
            sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += input * weight);
        }
        let activate = |sum: f32| match self.activation {
            Activation::Identity => sum,
            Activation::Relu => sum.max(0.0),
            Activation::Tanh => sum.tanh(),
            Activation::Logistic => sigmoid(sum),
        };
        sums.into_iter().map(activate).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dense {
    pub fill: Vec<f32>,
    pub scaler: Scaler,
    /// The last has one output.
    pub layers: Vec<Layer>,
}

impl Head for Dense {
    fn predict(&self, rows: Points) -> Vec<f32> {
        let filled = |(&value, &fill): (&f32, &f32)| if is_known(value) { value } else { fill };
        let predict = |row: &[f32]| {
            let scores = self.scaler.scores(&row.iter().zip(&self.fill).map(filled).collect::<Vec<_>>()).collect();
            self.layers.iter().fold(scores, |values: Vec<f32>, layer| layer.apply(&values))[0]
        };
        rows.rows().map(predict).collect()
    }

    fn export(&self, graph: &mut Graph, rows: &Tensor, features: usize) -> Tensor {
        let (is_missing, fill) = (graph.node("IsNaN", &[rows]), graph.constant(&self.fill, &[features]));
        let filled = graph.node("Where", &[&is_missing, &fill, rows]);
        self.layers.iter().fold(self.scaler.export(graph, &filled), |values, layer| {
            let sums = graph.dense(&values, &layer.weights.concat(), &layer.biases);
            let operator = match layer.activation {
                Activation::Identity => "Identity",
                Activation::Relu => "Relu",
                Activation::Tanh => "Tanh",
                Activation::Logistic => "Sigmoid",
            };
            graph.node(operator, &[&sums])
        })
    }

    fn is_sound(&self, features: usize) -> bool {
        self.fill.len() == features
            && all_finite(&self.fill)
            && self.scaler.is_sound(features)
            && self.layers.iter().try_fold(features, |inputs, layer| layer.outputs(inputs)) == Some(1)
    }
}
