//! Replaces each value by the number of a range, so that no tree has to sort.

use crate::{points::Points, sample::Sample};

/// The bin, and the rank, of a missing value.
pub(super) const MISSING: u16 = 0;

/// The order of the values in each column of a table.
pub(crate) struct Ranks(Vec<RankedColumn>);

struct RankedColumn {
    /// NaN, and then the distinct values in ascending order.
    values: Vec<f32>,
    /// Each row's position in `values`.
    ranks: Vec<u32>,
}

impl Ranks {
    pub fn new(points: &Points) -> Self {
        Self(
            (0..points.width).map(|column| RankedColumn::new(points.rows().map(|row| row[column]).collect())).collect(),
        )
    }
}

impl RankedColumn {
    fn new(column: Vec<f32>) -> Self {
        let known = (0..).zip(&column).filter(|(_, value)| !value.is_nan());
        let order = radix_sort(known.map(|(row, &value)| (sort_key(value), row)).collect());
        let (mut values, mut ranks) = (vec![f32::NAN; order.len() + 1], vec![0; column.len()]);
        let (mut rank, mut previous) = (0, f32::NAN);
        for (_, row) in order {
            let value = column[row as usize];
            rank += usize::from(value != previous);
            (values[rank], ranks[row as usize], previous) = (value, rank as u32, value);
        }
        values.truncate(rank + 1);
        Self { values, ranks }
    }
}

/// An integer that sorts as `value` does.
fn sort_key(value: f32) -> u32 {
    value.to_bits() ^ ((value.to_bits() as i32 >> 31) as u32 | 1 << 31)
}

/// Sorts by the first of each pair, about three times as fast as comparing would.
fn radix_sort(mut pairs: Vec<(u32, u32)>) -> Vec<(u32, u32)> {
    const BITS: usize = 11;
    let digit = |key: u32, place: usize| (key >> (place * BITS)) as usize % (1 << BITS);
    let mut counts = [[0_u32; 1 << BITS]; 3];
    for &(key, _) in &pairs {
        (0..3).for_each(|place| counts[place][digit(key, place)] += 1);
    }
    let mut sorted = pairs.clone();
    for (place, starts) in counts.iter_mut().enumerate() {
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &pair in &pairs {
            let start = &mut starts[digit(pair.0, place)];
            sorted[*start as usize] = pair;
            *start += 1;
        }
        std::mem::swap(&mut pairs, &mut sorted);
    }
    pairs
}

/// One column of a sample.
pub(super) struct Column {
    /// The bin of each row.
    pub bins: Vec<u16>,
    /// The lowest and highest value in each bin.
    ranges: Vec<[f32; 2]>,
}

impl Column {
    /// Every column of `sample`, in at most `most` bins besides [`MISSING`].
    pub fn all(sample: &Sample, most: usize) -> Vec<Self> {
        sample.ranks().0.iter().map(|column| Self::new(column, sample, most)).collect()
    }

    fn new(column: &RankedColumn, sample: &Sample, most: usize) -> Self {
        let ranks = || sample.rows.iter().map(|&row| column.ranks[row as usize] as usize);
        let mut counts = vec![0; column.values.len()];
        ranks().zip(&sample.counts).for_each(|(rank, &count)| counts[rank] += count as usize);
        counts[usize::from(MISSING)] = 0;
        let (mut present, mut found) = (vec![0; counts.len()], 0);
        for (rank, &count) in counts.iter().enumerate() {
            present[found] = rank;
            found += usize::from(count > 0);
        }
        present.truncate(found);

        // A value that fills a bin by itself must not take bins from the rarer ones.
        let fair_share = counts.iter().sum::<usize>().div_ceil(most);
        let size = |rank: usize| counts[rank].min(fair_share);
        let mut unbinned: usize = present.iter().map(|&rank| size(rank)).sum();
        let (mut ranges, mut bin_of_rank) = (vec![[f32::NAN; 2]], vec![MISSING; counts.len()]);
        let mut room = 0;
        for (position, &rank) in present.iter().enumerate() {
            let (value, bins_left) = (column.values[rank], most + 1 - ranges.len());
            if bins_left > 0 && (2 * room < size(rank) || present.len() - position <= bins_left) {
                ranges.push([value; 2]);
                room = unbinned.div_ceil(bins_left);
            }
            let bin = ranges.len() - 1;
            (ranges[bin][1], bin_of_rank[rank]) = (value, bin as u16);
            room = room.saturating_sub(size(rank));
            unbinned -= size(rank);
        }
        Self { bins: ranks().map(|rank| bin_of_rank[rank]).collect(), ranges }
    }

    /// The number of bins, with [`MISSING`].
    pub fn size(&self) -> usize {
        self.ranges.len()
    }

    pub fn varies(&self) -> bool {
        self.bins.iter().any(|&bin| bin != self.bins[0])
    }

    /// The empty space between two bins, as a share of the column's range.
    pub fn gap(&self, below: u16, above: u16) -> f32 {
        if below == MISSING {
            return 0.0;
        }
        let gap = self.ranges[usize::from(above)][0] - self.ranges[usize::from(below)][1];
        gap / (self.ranges[self.size() - 1][1] - self.ranges[1][0])
    }

    /// A value midway between two bins: none in `below` exceeds it, and all in `above` do.
    pub fn threshold(&self, below: u16, above: u16) -> f32 {
        if below == MISSING {
            return f32::MIN;
        }
        let (low, high) = (self.ranges[usize::from(below)][1], self.ranges[usize::from(above)][0]);
        let middle = low.midpoint(high);
        if middle < high { middle } else { low }
    }
}
