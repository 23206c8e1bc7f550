//! Calibrating, blending and scoring log-odds on weighted, labelled rows.

use std::ops::Range;

use crate::predictor::sigmoid;

/// One over the variance of a mix's weights, and of its offset, around their start.
const WEIGHT_STIFFNESS: f64 = 12.0;
const OFFSET_STIFFNESS: f64 = 2.0;
/// The share of a label that is replaced by its probability when a threshold is chosen.
const SOFTENING: f64 = 0.9;

/// The rows of a contest.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub labels: &'a [bool],
    pub weights: &'a [f32],
}

pub fn log_loss(log_odds: f32, label: bool) -> f32 {
    let wrongness = if label { -log_odds } else { log_odds };
    wrongness.max(0.0) + (-wrongness.abs()).exp().ln_1p()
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

/// A logistic regression on members' log-odds. With one member, this is Platt's calibration.
#[derive(Clone)]
pub struct Mix {
    pub weights: Vec<f32>,
    pub offset: f32,
}

impl Mix {
    pub fn log_odds(&self, members: &[&[f32]], row: usize) -> f32 {
        members.iter().zip(&self.weights).fold(self.offset, |sum, (member, weight)| sum + weight * member[row])
    }
}

impl Rows<'_> {
    fn total(self) -> f64 {
        self.weights.iter().copied().map(f64::from).sum()
    }

    /// Fits a mix on all rows but those `without`. It stays near `start` unless the rows, which are worth
    /// `evidence` independent ones, show better. No member gets a negative weight.
    pub fn mix(self, members: &[&[f32]], start: &Mix, evidence: f32, without: Range<usize>) -> Mix {
        let (size, scale, mut mix) = (members.len() + 1, f64::from(evidence) / self.total(), start.clone());
        let mut x = vec![1.0; size];
        for _ in 0..8 {
            let mut system = vec![vec![0.0; size + 1]; size];
            for row in (0..without.start).chain(without.end..self.labels.len()) {
                let (p, weight) =
                    (f64::from(sigmoid(mix.log_odds(members, row))), scale * f64::from(self.weights[row]));
                x.iter_mut().zip(members).for_each(|(x, member)| *x = member[row].into());
                // The floor keeps a step short where the loss is nearly flat.
                let (slope, curve) = (weight * (f64::from(self.labels[row]) - p), weight * (p * (1.0 - p)).max(0.01));
                for (equation, own) in system.iter_mut().zip(&x) {
                    equation.iter_mut().zip(&x).for_each(|(cell, other)| *cell += curve * own * other);
                    equation[size] += slope * own;
                }
            }
            for (at, equation) in system.iter_mut().enumerate() {
                let (away, stiffness) = match mix.weights.get(at) {
                    Some(0.0) if equation[size] < 0.0 => (0.0, 1e9),
                    Some(weight) => (weight - start.weights[at], WEIGHT_STIFFNESS),
                    None => (mix.offset - start.offset, OFFSET_STIFFNESS),
                };
                equation[at] += stiffness;
                equation[size] -= stiffness * f64::from(away);
            }
            let step = solve(system);
            mix.weights.iter_mut().zip(&step).for_each(|(weight, step)| *weight = (*weight + *step as f32).max(0.0));
            mix.offset += step[size - 1] as f32;
            if step.iter().all(|step| step.abs() < 0.01) {
                break;
            }
        }
        mix
    }

    /// Each row's share of the mean log loss.
    pub fn losses(self, log_odds: &[f32]) -> Vec<f64> {
        let total = self.total();
        (0..log_odds.len())
            .map(|row| f64::from(self.weights[row] * log_loss(log_odds[row], self.labels[row])) / total)
            .collect()
    }

    pub fn mcc(self, log_odds: &[f32], threshold: f32) -> f64 {
        let (mut called, mut all) = ([0.0; 2], [0.0; 2]);
        for ((label, weight), log_odds) in self.labels.iter().zip(self.weights).zip(log_odds) {
            all[usize::from(*label)] += f64::from(*weight);
            called[usize::from(*label)] += f64::from(*weight) * f64::from(*log_odds > threshold);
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
    fn drawn() -> (Vec<f32>, Vec<f32>, Vec<bool>) {
        let uniform = |name: &str| {
            let seed = Seed(3).named(name);
            (0..20_000).map(move |row| seed.numbered(row).0 as f32 / u64::MAX as f32)
        };
        let [signal, noise] = ["signal", "noise"].map(|name| uniform(name).map(|u| 8.0 * u - 4.0).collect::<Vec<_>>());
        let labels = uniform("label").zip(&signal).map(|(u, x)| u < sigmoid(0.5 * x - 1.0)).collect();
        (signal, noise, labels)
    }

    #[test]
    fn a_mix_finds_the_true_weights_and_drops_a_member_that_misleads() {
        let (signal, noise, labels) = drawn();
        let contrary: Vec<_> = noise.iter().zip(&labels).map(|(noise, label)| noise - f32::from(*label)).collect();
        let start = Mix { weights: vec![0.3; 3], offset: 0.0 };
        let mix = Rows { labels: &labels, weights: &[1.0; 20_000] }.mix(
            &[&signal, &noise, &contrary],
            &start,
            20_000.0,
            0..0,
        );
        assert!(
            (mix.weights[0] - 0.5).abs() < 0.03 && (mix.offset + 1.0).abs() < 0.06,
            "{:?} {}",
            mix.weights,
            mix.offset
        );
        assert!(mix.weights[1] < 0.03 && mix.weights[2] == 0.0, "{:?}", mix.weights);
    }

    #[test]
    fn the_threshold_is_nearly_the_best_of_a_full_search() {
        let (signal, _, labels) = drawn();
        let (rows, log_odds): (_, Vec<_>) =
            (Rows { labels: &labels, weights: &[1.0; 20_000] }, signal.iter().map(|x| 0.5 * x - 1.0).collect());
        let counted = |threshold: f32| {
            let mut confusion = Confusion::default();
            log_odds.iter().zip(&labels).for_each(|(log_odds, label)| confusion.add(*log_odds > threshold, *label));
            confusion.mcc()
        };
        let (chosen, best) =
            (rows.threshold(&log_odds), (-30..10).map(|tenths| counted(tenths as f32 / 10.0)).fold(0.0, f64::max));
        assert!((rows.mcc(&log_odds, chosen) - counted(chosen)).abs() < 1e-12);
        assert!(counted(chosen) > best - 0.005);
    }
}
