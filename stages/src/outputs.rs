//! The scale on which models are blended: log-odds for presence, logarithms of shares for classes, or the number itself.

use models::Target;

/// The bounds of a probability in a blend, so that one model's certainty cannot outvote all others.
pub(crate) const CERTAINTY: (f32, f32) = (0.002, 0.998);

pub(crate) fn logit(probability: f32) -> f32 {
    let bounded = probability.clamp(CERTAINTY.0, CERTAINTY.1);
    (bounded / (1.0 - bounded)).ln()
}

pub(crate) fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// One number of a model's prediction, on this scale.
pub(crate) fn output(target: Target, predicted: f32) -> f32 {
    match target {
        Target::Binary => logit(predicted),
        Target::Classes(_) => predicted.max(CERTAINTY.0).ln(),
        Target::Number => predicted,
    }
}

/// The logarithm of the sum of the exponentials.
fn log_total(outputs: &[f32]) -> f32 {
    let highest = outputs.iter().copied().fold(f32::MIN, f32::max);
    highest + outputs.iter().map(|output| (output - highest).exp()).sum::<f32>().ln()
}

/// Turns a row's outputs back into a prediction.
pub(crate) fn to_prediction(target: Target, outputs: &mut [f32]) {
    match target {
        Target::Binary => outputs[0] = sigmoid(outputs[0]),
        Target::Classes(_) => {
            let total = log_total(outputs);
            outputs.iter_mut().for_each(|output| *output = (*output - total).exp());
        }
        Target::Number => {}
    }
}

/// The log loss of a row, or for a number its squared error.
pub(crate) fn loss(target: Target, outputs: &[f32], label: f32) -> f32 {
    match target {
        Target::Binary => {
            let wrongness = if label != 0.0 { -outputs[0] } else { outputs[0] };
            wrongness.max(0.0) + (-wrongness.abs()).exp().ln_1p()
        }
        Target::Classes(_) => log_total(outputs) - outputs[label as usize],
        Target::Number => (outputs[0] - label).powi(2),
    }
}
