//! Turns what a model's heads give for a row into its prediction.

use serde::{Deserialize, Serialize};

use crate::{
    Target,
    onnx::{Attribute, Graph, Tensor},
    vector::sigmoid,
};

/// Log-odds whose probability is exactly 1.
const CERTAIN: f32 = 1e4;
/// Every class has at least this share before the shares are scaled to add up to 1, since no head may claim a row.
const LEAST_SHARE: f32 = 1e-30;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    /// A head gives the probability of its class.
    Share,
    /// A head gives the log-odds of its class against the rest.
    LogOdds,
    Softmax,
    /// The only head gives the number in deviations from the mean.
    Number {
        mean: f32,
        deviation: f32,
    },
}

impl Link {
    /// The link of a model whose outputs are its prediction.
    pub fn identity(target: Target) -> Self {
        if target == Target::Number { Self::Number { mean: 0.0, deviation: 1.0 } } else { Self::Share }
    }

    pub fn suits(self, target: Target) -> bool {
        match self {
            Self::Share | Self::LogOdds => target != Target::Number,
            Self::Softmax => matches!(target, Target::Classes(_)),
            Self::Number { mean, deviation } => target == Target::Number && mean.is_finite() && deviation.is_finite(),
        }
    }

    /// What a head gives for a probability of 0, one half or 1.
    pub fn constant(self, share: f32) -> f32 {
        if self == Self::Share { share } else { (2.0 * share - 1.0) * CERTAIN }
    }

    /// Damage can leave numbers that are finite, and so load, but whose sums overflow. The result is in range anyway.
    #[inline]
    pub fn apply(self, target: Target, outputs: &mut [f32]) {
        let highest = outputs.iter().copied().fold(f32::MIN, f32::max);
        for output in outputs.iter_mut() {
            *output = match self {
                Self::Share => clip_or(*output, 0.0, 1.0, 0.5),
                Self::LogOdds => clip_or(sigmoid(*output), 0.0, 1.0, 0.5),
                Self::Softmax => clip_or((*output - highest).exp(), 0.0, 1.0, 0.5),
                Self::Number { mean, deviation } => clip_or(*output * deviation + mean, f32::MIN, f32::MAX, mean),
            };
        }
        if let Target::Classes(_) = target {
            let total: f32 = outputs.iter().map(|share| share.max(LEAST_SHARE)).sum();
            outputs.iter_mut().for_each(|share| *share = share.max(LEAST_SHARE) / total);
        }
    }

    /// As [`apply`](Self::apply), in an ONNX graph.
    pub fn export(self, target: Target, graph: &mut Graph, outputs: Tensor) -> Tensor {
        let shares = match self {
            Self::Share => outputs,
            Self::LogOdds => graph.node("Sigmoid", &[&outputs]),
            Self::Softmax => graph.node_with("Softmax", &[&outputs], vec![("axis", Attribute::Int(1))]),
            Self::Number { mean, deviation } => {
                let offsets = graph.apply("Mul", &outputs, deviation);
                let numbers = graph.apply("Add", &offsets, mean);
                return graph.clip_or(&numbers, f32::MIN, f32::MAX, mean);
            }
        };
        let Target::Classes(count) = target else { return graph.clip_or(&shares, 0.0, 1.0, 0.5) };
        let shares = graph.clip_or(&shares, LEAST_SHARE, 1.0, 0.5);
        graph.normalise(&shares, count)
    }
}

fn clip_or(value: f32, low: f32, high: f32, fill: f32) -> f32 {
    if value.is_nan() { fill } else { value.clamp(low, high) }
}
