use std::slice::ChunksExact;

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

/// Rows of equal, non-zero width, one after another. A value is finite or NaN.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Points {
    pub width: usize,
    pub values: Vec<f32>,
}

impl Points {
    /// Takes a caller's rows, cut or padded with missing values to `width`.
    pub fn read(x: ArrayView2<f32>, width: usize) -> Self {
        let mut values = vec![f32::NAN; x.nrows() * width];
        for (to, from) in values.chunks_exact_mut(width).zip(x.rows()) {
            match from.as_slice() {
                Some(from) => copy_canonical(to, from),
                None => copy_canonical(to, from),
            }
        }
        Self { width, values }
    }

    /// As [`read`](Self::read), for one row.
    pub fn read_one(row: &[f32], width: usize) -> Self {
        let mut values = vec![f32::NAN; width];
        copy_canonical(&mut values, row);
        Self { width, values }
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let mut values = Vec::with_capacity(rows.len() * self.width);
        for &row in rows {
            values.extend_from_slice(self.row(row as usize));
        }
        Self { width: self.width, values }
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.width
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn rows(&self) -> ChunksExact<'_, f32> {
        self.values.chunks_exact(self.width)
    }
}

/// Gives equal values equal bits: there is one NaN, and adding zero turns -0 into 0.
fn copy_canonical<'a>(to: &mut [f32], from: impl IntoIterator<Item = &'a f32>) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = if is_known(from) { from + 0.0 } else { f32::NAN };
    }
}

pub(crate) fn is_known(value: f32) -> bool {
    value.abs() < f32::MAX
}

pub(crate) fn all_finite(values: &[f32]) -> bool {
    values.iter().all(|value| value.is_finite())
}
