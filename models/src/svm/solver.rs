//! Solves the dual problem, a few hundred rows at a time.
//!
//! The kernel rows of so small a working set stay in the CPU's cache, and the other rows learn of all its steps in
//! one pass. Memory therefore grows with the number of rows and not with its square.

use super::{
    kernel::{Cache, Expansion},
    smo,
};
use crate::{
    points::Points,
    vector::{FAST, vectorised},
};

/// Rows that join the working set in each round from either end of the residuals.
const JOINING: usize = 96;
/// Rows that may stay from the round before. Without them, successive rounds undo each other's work.
const STAYING: usize = 320;

/// One row's multiplier, with the sign of its limit. The values of all rows sum to 0.
#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub value: f32,
    pub low: f32,
    pub high: f32,
    /// The goal less the sum of all kernels at this row.
    pub residual: f32,
}

impl Variable {
    pub fn can_rise(&self) -> bool {
        self.value < self.high
    }

    pub fn can_fall(&self) -> bool {
        self.value > self.low
    }

    fn is_free(&self) -> bool {
        self.can_rise() && self.can_fall()
    }

    /// Lands exactly on a bound that it reaches, whatever the rounding.
    #[inline(always)]
    pub fn shift(&mut self, change: f32) {
        self.value = if change >= self.high - self.value {
            self.high
        } else if change <= self.low - self.value {
            self.low
        } else {
            self.value + change
        };
    }
}

/// Rows set aside by shrinking, with the values that their residuals last saw.
struct Parked {
    rows: Vec<usize>,
    values: Vec<f32>,
}

pub(super) struct Dual<'a> {
    points: &'a Points,
    pub variables: Vec<Variable>,
    active: Vec<usize>,
    parked: Vec<Parked>,
}

impl<'a> Dual<'a> {
    /// Takes each row's limit and goal. Its value may lie between 0 and the limit.
    pub fn solve(points: &'a Points, rows: impl Iterator<Item = (f32, f32)>, tolerance: f32) -> Self {
        let variable = |(limit, goal): (f32, f32)| Variable {
            value: 0.0,
            low: limit.min(0.0),
            high: limit.max(0.0),
            residual: goal,
        };
        let variables = rows.map(variable).collect();
        let mut dual = Self { points, variables, active: (0..points.len()).collect(), parked: Vec::new() };
        let (mut members, mut cache) = (Vec::new(), Cache::default());
        // A huge `c` can ask for more precision than f32 has, and then only this limit ends the search.
        for _ in 0..100 + points.len() / 8 {
            let (highest, lowest) = dual.extremes();
            if highest - lowest > tolerance {
                dual.shrink(highest, lowest);
                members = dual.working_set(&members, highest, lowest);
                if dual.optimise(&members, &mut cache, tolerance) {
                    continue;
                }
            }
            if dual.parked.is_empty() {
                break;
            }
            dual.unshrink();
        }
        dual.unshrink();
        dual
    }

    pub fn support(&self) -> Expansion {
        Expansion::new(self.points, self.variables.iter().map(|variable| variable.value).enumerate())
    }

    /// Rows between their bounds lie on the margin, which fixes the bias. Without any, it has a range.
    pub fn bias(&self) -> f32 {
        let free: Vec<f32> = self.variables.iter().filter(|row| row.is_free()).map(|row| row.residual).collect();
        if free.is_empty() {
            let (highest, lowest) = self.extremes();
            return highest.midpoint(lowest);
        }
        free.iter().sum::<f32>() / free.len() as f32
    }

    /// The highest residual of a row that can rise and the lowest of one that can fall. They meet at the optimum.
    fn extremes(&self) -> (f32, f32) {
        let (mut highest, mut lowest) = (f32::MIN, f32::MAX);
        for variable in self.active.iter().map(|&row| &self.variables[row]) {
            highest = highest.max(if variable.can_rise() { variable.residual } else { f32::MIN });
            lowest = lowest.min(if variable.can_fall() { variable.residual } else { f32::MAX });
        }
        (highest, lowest)
    }

    /// Parks the rows that no partner can move at present, once there are enough to be worth it.
    fn shrink(&mut self, highest: f32, lowest: f32) {
        let is_stuck = |row: &usize| {
            let variable = &self.variables[*row];
            (!variable.can_fall() & (variable.residual < lowest))
                | (!variable.can_rise() & (variable.residual > highest))
        };
        if self.active.iter().filter(|row| is_stuck(row)).count() > self.active.len() / 4 {
            let rows = self.active.extract_if(.., |row| is_stuck(row)).collect();
            self.parked.push(Parked { rows, values: self.variables.iter().map(|variable| variable.value).collect() });
        }
    }

    fn unshrink(&mut self) {
        for Parked { rows, values } in std::mem::take(&mut self.parked) {
            let changes = self.variables.iter().zip(values).map(|(variable, seen)| variable.value - seen);
            let missed = Expansion::new(self.points, changes.enumerate());
            subtract(&missed, self.points, &rows, &mut self.variables);
        }
        self.active = (0..self.points.len()).collect();
    }

    fn working_set(&self, previous: &[usize], highest: f32, lowest: f32) -> Vec<usize> {
        let mut members = self.most_urgent(|row| if row.can_rise() { row.residual - lowest } else { 0.0 });
        members.extend(self.most_urgent(|row| if row.can_fall() { highest - row.residual } else { 0.0 }));
        members.extend(previous.iter().filter(|&&row| self.variables[row].is_free()).take(STAYING));
        let mut is_member = vec![false; self.variables.len()];
        members.retain(|&row| !std::mem::replace(&mut is_member[row], true));
        members
    }

    fn most_urgent(&self, urgency: impl Fn(&Variable) -> f32) -> Vec<usize> {
        // Positive floats sort as their bits do, and integers compare faster.
        let key = |row: usize, urgency: f32| u64::from(!urgency.to_bits()) << 32 | row as u64;
        let (mut keys, mut found) = (vec![0; self.active.len()], 0);
        for &row in &self.active {
            let urgency = urgency(&self.variables[row]);
            keys[found] = key(row, urgency);
            found += usize::from(urgency > 0.0);
        }
        keys.truncate(found);
        if found > JOINING {
            keys.select_nth_unstable(JOINING);
            keys.truncate(JOINING);
        }
        keys.sort_unstable();
        keys.into_iter().map(|key| key as u32 as usize).collect()
    }

    /// Tells whether any value changed.
    fn optimise(&mut self, members: &[usize], cache: &mut Cache<'a>, tolerance: f32) -> bool {
        let mut improved: Vec<Variable> = members.iter().map(|&row| self.variables[row]).collect();
        cache.reset(self.points, members);
        vectorised!(simd => smo::optimise(simd, &mut improved, cache, tolerance));
        let changes = members.iter().zip(improved).map(|(&row, improved)| {
            (row, improved.value - std::mem::replace(&mut self.variables[row].value, improved.value))
        });
        let changes = Expansion::new(self.points, changes);
        subtract(&changes, self.points, &self.active, &mut self.variables);
        !changes.is_empty()
    }
}

fn subtract(changes: &Expansion, points: &Points, rows: &[usize], variables: &mut [Variable]) {
    let sums = changes.at::<FAST>(&rows.iter().map(|&row| points.row(row)).collect::<Vec<_>>());
    for (&row, sum) in rows.iter().zip(sums) {
        variables[row].residual -= sum;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::Random;

    /// Enough rows for several working sets and for shrinking.
    #[test]
    fn the_solution_meets_the_optimality_conditions() {
        for (noise, c) in [(0.01, 10.0), (1.0, 1.0), (5.0, 0.1)] {
            let mut random = Random::seed_from_u64(1);
            let points = Points { width: 3, values: (0..3600).map(|_| random.random_range(-1.5..1.5)).collect() };
            let limit = |row: &[f32]| {
                (row[0] * row[1] + random.random_range(-noise..noise)).signum() * c * random.random_range(0.5..2.0)
            };
            let limits: Vec<f32> = points.rows().map(limit).collect();
            let dual = Dual::solve(&points, limits.iter().map(|&limit| (limit, limit.signum())), 1e-3);

            let values: Vec<f64> = dual.variables.iter().map(|variable| variable.value.into()).collect();
            assert!(values.iter().sum::<f64>().abs() < 1e-3);
            let bias = f64::from(dual.bias());
            for ((row, &limit), value) in points.rows().zip(&limits).zip(&values) {
                let distance =
                    |other: &[f32]| row.iter().zip(other).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
                let sum: f64 = points.rows().zip(&values).map(|(other, value)| value * (-distance(other)).exp2()).sum();
                let (margin, used) = (f64::from(limit.signum()) * (sum + bias), value / f64::from(limit));
                assert!((0.0..=1.0).contains(&used));
                assert!(used == 1.0 || margin > 1.0 - 2e-3, "a row inside the margin ({margin}) could pull harder");
                assert!(used == 0.0 || margin < 1.0 + 2e-3, "a row beyond the margin ({margin}) pulls");
            }
        }
    }
}
