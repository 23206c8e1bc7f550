use std::ops::Range;

/// A division of a table into runs of consecutive rows, none of them empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folds {
    /// Ascending, from 0 to the number of rows.
    edges: Vec<usize>,
}

impl Folds {
    /// `k` folds of equal size, with any spare rows in the first ones, as in scikit-learn's `KFold`.
    pub fn contiguous(rows: usize, k: usize) -> Self {
        let cuts: Vec<usize> = (1..k.min(rows)).map(|fold| fold * (rows / k) + fold.min(rows % k)).collect();
        Self::at(&cuts, rows)
    }

    /// A new fold starts at each of `cuts`. Repeated cuts and cuts outside the table are ignored.
    pub fn at(cuts: &[usize], rows: usize) -> Self {
        let mut edges: Vec<usize> = cuts.iter().copied().filter(|&cut| cut < rows).chain([0, rows]).collect();
        edges.sort_unstable();
        edges.dedup();
        Self { edges }
    }

    /// The rows of each fold, in order.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.edges.windows(2).map(|pair| pair[0]..pair[1])
    }

    pub(crate) fn rows(&self) -> usize {
        self.edges[self.edges.len() - 1]
    }
}
