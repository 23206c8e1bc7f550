//! Limited-memory BFGS, for smooth convex functions.

use std::collections::VecDeque;

/// Steps remembered. Correlated sensors need far fewer steps with this many than with the usual ten.
const MEMORY: usize = 40;
/// A step must gain this share of what the slope promised.
const SUFFICIENT_GAIN: f64 = 1e-4;
/// Once this many ever shorter steps have gained nothing, only rounding noise is left.
const ATTEMPTS: usize = 12;

struct Step {
    moved: Vec<f64>,
    gradient_change: Vec<f64>,
    curvature: f64,
}

/// Descends from `point` until no slope exceeds `tolerance`. `function` gives a value and its gradient.
pub(crate) fn minimise(
    mut point: Vec<f64>,
    iterations: usize,
    tolerance: f64,
    function: impl Fn(&[f64]) -> (f64, Vec<f64>),
) -> Vec<f64> {
    let (mut value, mut gradient) = function(&point);
    let mut history = VecDeque::new();
    for _ in 0..iterations {
        if gradient.iter().all(|slope| slope.abs() <= tolerance) {
            break;
        }
        let uphill = newton_direction(&gradient, &history);
        let promised = dot(&uphill, &gradient);
        let mut lengths = std::iter::successors(Some(1.0), |length| Some(length / 3.0)).take(ATTEMPTS);
        let Some((next, (next_value, next_gradient))) = lengths.find_map(|length| {
            let next = plus(point.clone(), -length, &uphill);
            let there = function(&next);
            (there.0 < value - SUFFICIENT_GAIN * length * promised).then_some((next, there))
        }) else {
            break;
        };

        let (moved, gradient_change) = (plus(next.clone(), -1.0, &point), plus(next_gradient.clone(), -1.0, &gradient));
        let curvature = dot(&moved, &gradient_change);
        if curvature > 0.0 {
            history.truncate(MEMORY - 1);
            history.push_front(Step { moved, gradient_change, curvature });
        }
        (point, value, gradient) = (next, next_value, next_gradient);
    }
    point
}

/// The gradient times the inverse Hessian that `history`, newest first, implies.
fn newton_direction(gradient: &[f64], history: &VecDeque<Step>) -> Vec<f64> {
    let mut direction = gradient.to_vec();
    let mut shares = Vec::with_capacity(history.len());
    for step in history {
        let share = dot(&step.moved, &direction) / step.curvature;
        direction = plus(direction, -share, &step.gradient_change);
        shares.push(share);
    }
    let scale = match history.front() {
        Some(step) => step.curvature / dot(&step.gradient_change, &step.gradient_change),
        None => dot(gradient, gradient).sqrt().recip(),
    };
    direction.iter_mut().for_each(|value| *value *= scale);
    for (step, share) in history.iter().zip(shares).rev() {
        let correction = share - dot(&step.gradient_change, &direction) / step.curvature;
        direction = plus(direction, correction, &step.moved);
    }
    direction
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn plus(mut a: Vec<f64>, times: f64, b: &[f64]) -> Vec<f64> {
    a.iter_mut().zip(b).for_each(|(a, b)| *a += times * b);
    a
}
