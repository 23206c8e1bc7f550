//! Trees that were grown elsewhere.

use serde::Deserialize;

use super::{
    Boost,
    tree::{Node, Tree},
};

/// A tree as lists with an entry for each node. The root is first.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Imported {
    /// Negative at a leaf.
    left: Vec<i64>,
    right: Vec<i64>,
    feature: Vec<i64>,
    /// A value up to this goes left.
    threshold: Vec<f64>,
    missing_left: Option<Vec<bool>>,
    /// What a leaf adds to each output.
    value: Vec<Vec<f32>>,
}

impl Imported {
    /// The sum of `prior` and of what the `trees` add to one of the outputs.
    pub fn sum(
        trees: &[Self],
        prior: f32,
        output: usize,
        outputs: usize,
        fill: &[Option<f32>],
    ) -> Result<Boost, String> {
        let mut sum = Boost::constant(prior);
        for (at, tree) in trees.iter().enumerate() {
            let laid_out = tree.lay_out(output, outputs, fill).map_err(|fault| format!("in tree {at}, {fault}"))?;
            sum.trees.extend(tree.value.iter().any(|values| values[output] != 0.0).then_some(laid_out));
        }
        Ok(sum)
    }

    fn lay_out(&self, output: usize, outputs: usize, fill: &[Option<f32>]) -> Result<Tree, String> {
        let size = self.left.len();
        let lengths = [self.right.len(), self.feature.len(), self.threshold.len(), self.value.len()];
        if size == 0 || lengths != [size; 4] || self.missing_left.as_ref().is_some_and(|sides| sides.len() != size) {
            return Err("the lists must be equally long and not empty".into());
        }
        if self.value.iter().any(|values| values.len() != outputs) {
            return Err(format!("each `value` must be a list of length {outputs}"));
        }
        let below = |number: i64, limit: usize| usize::try_from(number).ok().filter(|&number| number < limit);
        let (mut order, mut nodes) = (vec![0], Vec::new());
        while let Some(&at) = order.get(nodes.len()) {
            if self.left[at] < 0 {
                nodes.push(Node::leaf(nodes.len(), self.value[at][output]));
                continue;
            }
            let feature = below(self.feature[at], fill.len()).ok_or_else(|| format!("node {at} reads no feature"))?;
            let children = below(self.left[at], size).zip(below(self.right[at], size)).filter(|_| order.len() < size);
            let (left, right) = children.ok_or_else(|| format!("the children of node {at} do not make a tree"))?;
            // Rounding down keeps every `f32` on its side.
            let nearest = (self.threshold[at] as f32).clamp(f32::MIN.next_up(), f32::MAX);
            let threshold = if f64::from(nearest) > self.threshold[at] { nearest.next_down() } else { nearest };
            let goes_right = self.missing_left.as_ref().is_some_and(|sides| !sides[at]);
            let missing_above = fill[feature].map_or(goes_right, |fill| fill > threshold);
            nodes.push(Node::fork(feature, threshold, missing_above, order.len()));
            order.extend([left, right]);
        }
        Ok(Tree(nodes))
    }
}
