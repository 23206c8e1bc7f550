//! Calibrating, blending and scoring [outputs](crate::outputs) on weighted, labelled rows.

use std::ops::Range;

use models::{ClassCounts, Target};

use crate::outputs::{loss, sigmoid, to_prediction};

/// One over the variance of a mix's weights, and of its offset, around their start.
const WEIGHT_STIFFNESS: f64 = 12.0;
const OFFSET_STIFFNESS: f64 = 2.0;
/// The share of a label that is replaced by its probability when a threshold is chosen.
const SOFTENING: f64 = 0.9;

/// The rows of a contest.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub target: Target,
    pub labels: &'a [f32],
    pub weights: &'a [f32],
}

/// From the weight of the rows that were called present, as (absent, present), and that of all rows.
fn mcc([fp, tp]: [f64; 2], [absent, present]: [f64; 2]) -> f64 {
    let spread = (tp + fp) * (absent + present - tp - fp) * absent * present;
    if spread > 1e-12 * (absent + present).powi(4) { (tp * absent - fp * present) / spread.sqrt() } else { 0.0 }
}

/// Solves a small system whose matrix is positive definite. Each row ends with its right-hand side.
fn solve(mut system: Vec<Vec<f64>>) -> Vec<f64> {
    for pivot in 0..system.len() {
        let row = system[pivot].clone();
        for (_, other) in system.iter_mut().enumerate().filter(|(at, _)| *at != pivot) {
            let factor = other[pivot] / row[pivot];
            other.iter_mut().zip(&row).for_each(|(cell, above)| *cell -= factor * above);
        }
    }
    system.iter().enumerate().map(|(at, row)| row[row.len() - 1] / row[at]).collect()
}

/// A regression on members' outputs. With one member that predicts presence, this is Platt's calibration.
#[derive(Clone)]
pub struct Mix {
    pub weights: Vec<f32>,
    /// One for each output of a row.
    pub offsets: Vec<f32>,
}

impl Mix {
    /// Adds the outputs for these rows to `outputs`.
    #[inline]
    pub fn extend(&self, outputs: &mut Vec<f32>, members: &[&[f32]], rows: Range<usize>) {
        for first in rows.map(|row| row * self.offsets.len()) {
            outputs.extend(self.offsets.iter().enumerate().map(|(at, offset)| {
                members
                    .iter()
                    .zip(&self.weights)
                    .fold(*offset, |sum, (member, weight)| sum + weight * member[first + at])
            }));
        }
    }

    pub fn outputs(&self, members: &[&[f32]], rows: Range<usize>) -> Vec<f32> {
        let mut outputs = Vec::with_capacity(rows.len() * self.offsets.len());
        self.extend(&mut outputs, members, rows);
        outputs
    }
}

impl Rows<'_> {
    fn total(self) -> f64 {
        self.weights.iter().copied().map(f64::from).sum()
    }

    /// The equations of a Newton step from `mix`, on the rows `within`, whose weights count `scale` times.
    fn newton(self, members: &[&[f32]], mix: &Mix, scale: f64, within: impl Iterator<Item = usize>) -> Vec<Vec<f64>> {
        let (size, width) = (members.len() + 1, self.target.width());
        let (mut system, mut predicted) = (vec![vec![0.0; size + 1]; size], Vec::new());
        // Only the offset of presence is fitted.
        let (mut x, mut centres) = (vec![f64::from(self.target == Target::Binary); size], vec![0.0; members.len()]);
        for row in within {
            predicted.clear();
            mix.extend(&mut predicted, members, row..row + 1);
            to_prediction(self.target, &mut predicted);
            let (label, weight) = (f64::from(self.labels[row]), scale * f64::from(self.weights[row]));
            for (centre, member) in centres.iter_mut().zip(members).filter(|_| width > 1) {
                *centre = member[row * width..].iter().zip(&predicted).map(|(output, share)| output * share).sum();
            }
            for (at, p) in predicted.iter().copied().map(f64::from).enumerate() {
                for ((x, member), centre) in x.iter_mut().zip(members).zip(&centres) {
                    *x = (member[row * width + at] - centre).into();
                }
                // The floor keeps a step short where the loss is nearly flat.
                let (slope, curve) = match self.target {
                    Target::Binary => (label - p, (p * (1.0 - p)).max(0.01)),
                    Target::Classes(_) => (f64::from(label == at as f64) - p, p.max(0.01)),
                    Target::Number => (label - p, 1.0),
                };
                let (slope, curve) = (weight * slope, weight * curve);
                for (equation, own) in system.iter_mut().zip(&x) {
                    equation.iter_mut().zip(&x).for_each(|(cell, other)| *cell += curve * own * other);
                    equation[size] += slope * own;
                }
            }
        }
        system
    }

    /// Fits a mix on all rows but those `without`. It stays near `start` unless the rows, which are worth
    /// `evidence` independent ones, show better. No member gets a negative weight.
    pub fn mix(self, members: &[&[f32]], start: &Mix, evidence: f32, without: Range<usize>) -> Mix {
        let (size, mut scale, mut mix) = (members.len() + 1, f64::from(evidence) / self.total(), start.clone());
        let within = || (0..without.start).chain(without.end..self.labels.len());
        if self.target == Target::Number {
            // Errors count by their usual size, so that the label's unit does not matter.
            let losses = self.losses(&start.outputs(members, 0..self.labels.len()));
            scale /= within().map(|row| losses[row]).sum::<f64>().max(1e-100);
        }
        for _ in 0..8 {
            let mut system = self.newton(members, &mix, scale, within());
            for (at, equation) in system.iter_mut().enumerate() {
                let (away, stiffness) = match mix.weights.get(at) {
                    Some(0.0) if equation[size] < 0.0 => (0.0, 1e9),
                    Some(weight) => (weight - start.weights[at], WEIGHT_STIFFNESS),
                    None => (mix.offsets[0] - start.offsets[0], OFFSET_STIFFNESS),
                };
                equation[at] += stiffness;
                equation[size] -= stiffness * f64::from(away);
            }
            let step = solve(system);
            mix.weights.iter_mut().zip(&step).for_each(|(weight, step)| *weight = (*weight + *step as f32).max(0.0));
            mix.offsets[0] += Some(step[size - 1] as f32).filter(|step| step.is_finite()).unwrap_or(0.0);
            if step.iter().all(|step| step.abs() < 0.01) {
                break;
            }
        }
        mix
    }

    /// Each row's share of the mean loss.
    pub fn losses(self, outputs: &[f32]) -> Vec<f64> {
        let (total, rows) = (self.total(), outputs.chunks(self.target.width()).zip(self.labels).zip(self.weights));
        rows.map(|((outputs, label), weight)| f64::from(weight * loss(self.target, outputs, *label)) / total).collect()
    }

    /// Unless the target is a number. Only presence has a `threshold`.
    pub fn mcc(self, outputs: &[f32], threshold: f32) -> Option<f64> {
        let Target::Classes(width) = self.target else {
            return (self.target == Target::Binary).then(|| self.mcc_of_presence(outputs, threshold));
        };
        let mut counts = ClassCounts::default();
        for ((outputs, label), weight) in outputs.chunks(width).zip(self.labels).zip(self.weights) {
            counts.add(self.target.label(outputs) as usize, *label as usize, (*weight).into());
        }
        Some(counts.mcc())
    }

    fn mcc_of_presence(self, log_odds: &[f32], threshold: f32) -> f64 {
        let (mut called, mut all) = ([0.0; 2], [0.0; 2]);
        for ((label, weight), log_odds) in self.labels.iter().zip(self.weights).zip(log_odds) {
            all[*label as usize] += f64::from(*weight);
            called[*label as usize] += f64::from(*weight) * f64::from(*log_odds > threshold);
        }
        mcc(called, all)
    }

    /// The threshold with the best MCC. Its peak on labels alone is jagged, so each label is softened with the
    /// calibrated probability.
    pub fn threshold(self, log_odds: &[f32]) -> f32 {
        let mut order: Vec<_> = (0..log_odds.len()).collect();
        order.sort_by(|a, b| log_odds[*b].total_cmp(&log_odds[*a]));
        let add = |[absent, present]: [f64; 2], row: usize| {
            let share = SOFTENING * f64::from(sigmoid(log_odds[row])) + (1.0 - SOFTENING) * f64::from(self.labels[row]);
            [absent + f64::from(self.weights[row]) * (1.0 - share), present + f64::from(self.weights[row]) * share]
        };
        let (all, mut called, mut best) = (order.iter().copied().fold([0.0; 2], add), [0.0; 2], (0.0, 0.0));
        for pair in order.windows(2) {
            called = add(called, pair[0]);
            let (above, below) = (log_odds[pair[0]], log_odds[pair[1]]);
            if above > below && mcc(called, all) > best.0 {
                best = (mcc(called, all), above.midpoint(below));
            }
        }
        best.1
    }
}

/// How much lower one candidate's loss is than another's, and the standard error of that. Neighbouring rows are
/// near copies, so the error comes from long blocks.
pub fn lead(losses: &[f64], other: &[f64]) -> (f64, f64) {
    let size = losses.len().div_ceil(20).max(1);
    let gain = |(own, other): (&[f64], &[f64])| other.iter().sum::<f64>() - own.iter().sum::<f64>();
    let gains: Vec<_> = losses.chunks(size).zip(other.chunks(size)).map(gain).collect();
    let (count, sum) = (gains.len() as f64, gains.iter().sum::<f64>());
    let variance = gains.iter().map(|gain| (gain - sum / count).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
    (sum, (count * variance).sqrt())
}

#[cfg(test)]
mod tests {
    use flow::Seed;
    use models::Confusion;

    use super::*;

    /// Two columns of log-odds, and labels drawn from half the first, less one.
    fn drawn() -> (Vec<f32>, Vec<f32>, Vec<f32>) {
        let uniform = |name: &str| {
            let seed = Seed(3).named(name);
            (0..20_000).map(move |row| seed.numbered(row).0 as f32 / u64::MAX as f32)
        };
        let [signal, noise] = ["signal", "noise"].map(|name| uniform(name).map(|u| 8.0 * u - 4.0).collect::<Vec<_>>());
        let labels = uniform("label").zip(&signal).map(|(u, x)| f32::from(u < sigmoid(0.5 * x - 1.0))).collect();
        (signal, noise, labels)
    }

    #[test]
    fn a_mix_finds_the_true_weights_and_drops_a_member_that_misleads() {
        let (signal, noise, labels) = drawn();
        let contrary: Vec<_> = noise.iter().zip(&labels).map(|(noise, label)| noise - label).collect();
        let start = Mix { weights: vec![0.3; 3], offsets: vec![0.0] };
        let mix = Rows { target: Target::Binary, labels: &labels, weights: &[1.0; 20_000] }.mix(
            &[&signal, &noise, &contrary],
            &start,
            20_000.0,
            0..0,
        );
        assert!(
            (mix.weights[0] - 0.5).abs() < 0.03 && (mix.offsets[0] + 1.0).abs() < 0.06,
            "{:?} {}",
            mix.weights,
            mix.offsets[0]
        );
        assert!(mix.weights[1] < 0.03 && mix.weights[2] == 0.0, "{:?}", mix.weights);
    }

    #[test]
    fn the_same_weights_are_found_for_classes_and_for_numbers_in_any_unit() {
        let (signal, noise, labels) = drawn();
        let weights = |target, labels: &[f32], members: [Vec<f32>; 2], offsets| {
            let (rows, start) =
                (Rows { target, labels, weights: &[1.0; 20_000] }, Mix { weights: vec![0.9; 2], offsets });
            rows.mix(&[&members[0], &members[1]], &start, 20_000.0, 0..0).weights
        };
        let paired = [&signal, &noise].map(|column| column.iter().flat_map(|x| [-3.0, x - 3.0]).collect());
        let mut found = vec![weights(Target::Classes(2), &labels, paired, vec![1.0, 0.0])];
        for unit in [1e-4, 1e4] {
            let numbers: Vec<_> =
                (0..20_000).map(|row| unit * (0.5 * signal[row] + noise[19_999 - row] / 2.0)).collect();
            let scaled = [&signal, &noise].map(|column| column.iter().map(|x| unit * x).collect());
            found.push(weights(Target::Number, &numbers, scaled, vec![0.0]));
        }
        assert!(found.iter().all(|weights| (weights[0] - 0.5).abs() < 0.03 && weights[1] < 0.03), "{found:?}");
    }

    #[test]
    fn the_threshold_is_nearly_the_best_of_a_full_search() {
        let (signal, _, labels) = drawn();
        let (rows, log_odds): (_, Vec<_>) = (
            Rows { target: Target::Binary, labels: &labels, weights: &[1.0; 20_000] },
            signal.iter().map(|x| 0.5 * x - 1.0).collect(),
        );
        let counted = |threshold: f32| {
            let mut confusion = Confusion::default();
            log_odds
                .iter()
                .zip(&labels)
                .for_each(|(log_odds, label)| confusion.add(*log_odds > threshold, *label != 0.0));
            confusion.mcc()
        };
        let (chosen, best) =
            (rows.threshold(&log_odds), (-30..10).map(|tenths| counted(tenths as f32 / 10.0)).fold(0.0, f64::max));
        assert!((rows.mcc(&log_odds, chosen).unwrap() - counted(chosen)).abs() < 1e-12);
        assert!(counted(chosen) > best - 0.005);
    }
}
