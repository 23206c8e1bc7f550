//! Writes models, and arithmetic on their predictions, as an ONNX file.
//!
//! ```
//! use mlflow_iot_models::{Examples, Kind, Settings, fit, onnx::Graph};
//!
//! let examples = Examples::new(ndarray::array![[410.0], [430.0], [880.0]], vec![false, false, true]);
//! let mut graph = Graph::new();
//! let co2 = graph.input("co2", 1);
//! let lr = graph.model(&fit(&Settings::new(Kind::Lr), &examples, 42)?, &co2)?;
//! let tree = graph.model(&fit(&Settings::new(Kind::Tree), &examples, 42)?, &co2)?;
//! let mean = graph.node("Mean", &[&lr, &tree]);
//! graph.output("probability", &mean, 1);
//! let file: Vec<u8> = graph.finish();
//! # Ok::<(), mlflow_iot_models::Error>(())
//! ```

mod proto;

use std::{collections::BTreeMap, mem};

pub(crate) use self::proto::Attribute;
use self::proto::{FLOAT, INT64, Message, TREE_OPERATORS};
use crate::{Error, Model};

/// A value in the [`Graph`] that made it.
#[derive(Clone, Debug)]
pub struct Tensor(String);

/// A computation on a batch of `N` rows, in version 17 of the standard operators.
///
/// Inputs and outputs need distinct names. An underscore followed by a number is reserved for other tensors.
#[derive(Debug, Default)]
pub struct Graph {
    nodes: Vec<Message>,
    constants: Vec<Message>,
    inputs: Vec<Message>,
    outputs: Vec<Message>,
    metadata: BTreeMap<String, String>,
    tensors: usize,
    has_trees: bool,
}

impl Graph {
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares an input of floats with the shape `[N, columns]`.
    pub fn input(&mut self, name: &str, columns: usize) -> Tensor {
        self.inputs.push(proto::port(name, &[None, Some(columns)]));
        Tensor(name.to_owned())
    }

    /// Floats in row-major order. An empty `shape` makes a scalar.
    ///
    /// # Panics
    ///
    /// If the values do not fill the shape exactly.
    pub fn constant(&mut self, values: &[f32], shape: &[usize]) -> Tensor {
        assert_eq!(values.len(), shape.iter().product::<usize>(), "the values must fill the shape {shape:?}");
        self.store(FLOAT, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    /// A constant of one float, which broadcasts to any shape.
    pub fn scalar(&mut self, value: f32) -> Tensor {
        self.constant(&[value], &[])
    }

    /// Applies a standard operator that has one output and needs no attributes, such as `Add` or `Sigmoid`.
    ///
    /// Its name, and the types and shapes of its inputs, are checked only by the runtime that loads the file.
    pub fn node(&mut self, operator: &str, inputs: &[&Tensor]) -> Tensor {
        self.node_with(operator, inputs, Vec::new())
    }

    /// Limits each value to the range from `low` to `high`.
    pub fn clip(&mut self, values: &Tensor, low: f32, high: f32) -> Tensor {
        let (low, high) = (self.scalar(low), self.scalar(high));
        self.node("Clip", &[values, &low, &high])
    }

    /// Scales each row, of this many columns, to add up to 1.
    pub fn normalise(&mut self, rows: &Tensor, columns: usize) -> Tensor {
        let totals = self.dense(rows, &vec![1.0; columns], &[0.0]);
        self.node("Div", &[rows, &totals])
    }

    /// One column of `rows`, with the shape `[N, 1]`.
    pub fn column(&mut self, rows: &Tensor, column: usize) -> Tensor {
        let column = self.integers(&[column as i64]);
        self.node_with("Gather", &[rows, &column], vec![("axis", Attribute::Int(1))])
    }

    /// The entry of `table`, which must have one, at each of `indices`.
    ///
    /// An index is a float, and is rounded down. One outside the table takes the nearer end, and NaN takes the first.
    pub fn lookup(&mut self, table: &[f32], indices: &Tensor) -> Tensor {
        let indices = self.clip_or(indices, 0.0, table.len().saturating_sub(1) as f32, 0.0);
        let indices = self.node_with("Cast", &[&indices], vec![("to", Attribute::Int(INT64))]);
        self.gather(table, &indices)
    }

    /// What [`Model::predict_row`] gives for each row of `features`, as a row.
    ///
    /// The rows must have exactly the model's number of columns.
    pub fn model(&mut self, model: &Model, features: &Tensor) -> Result<Tensor, Error> {
        // Makes the runtime refuse rows of another width, which it might otherwise broadcast.
        let features = self.reshape(features, &[0, model.features() as i64]);
        let (sizes, limit) = (self.node("Abs", &[&features]), self.scalar(f32::MAX));
        let (is_known, missing) = (self.node("Less", &[&sizes, &limit]), self.scalar(f32::NAN));
        let rows = self.node("Where", &[&is_known, &features, &missing]);
        model.export(self, &rows)
    }

    /// Declares an output of floats with the shape `[N, columns]`. The result of a comparison becomes 0 or 1.
    pub fn output(&mut self, name: &str, values: &Tensor, columns: usize) {
        self.nodes.push(proto::node("Cast", &[&values.0], &[name], vec![("to", Attribute::Int(FLOAT))]));
        self.outputs.push(proto::port(name, &[None, Some(columns)]));
    }

    /// Sets one of the file's metadata properties, replacing any earlier value.
    pub fn metadata(&mut self, key: &str, value: &str) {
        self.metadata.insert(key.to_owned(), value.to_owned());
    }

    /// The bytes of the `.onnx` file.
    pub fn finish(self) -> Vec<u8> {
        let graph = proto::graph("model", &self.nodes, &self.constants, &self.inputs, &self.outputs);
        proto::model(graph, self.has_trees, &self.metadata)
    }
}

/// The parts from which the models write themselves.
impl Graph {
    pub(crate) fn node_with(
        &mut self,
        operator: &str,
        inputs: &[&Tensor],
        attributes: Vec<(&str, Attribute)>,
    ) -> Tensor {
        let (inputs, output): (Vec<&str>, _) = (inputs.iter().map(|input| &*input.0).collect(), self.tensor());
        self.nodes.push(proto::node(operator, &inputs, &[&output.0], attributes));
        output
    }

    /// An operator between `values` and one number.
    pub(crate) fn apply(&mut self, operator: &str, values: &Tensor, number: f32) -> Tensor {
        let number = self.scalar(number);
        self.node(operator, &[values, &number])
    }

    /// As [`clip`](Self::clip), with `fill` in place of NaN.
    pub(crate) fn clip_or(&mut self, values: &Tensor, low: f32, high: f32, fill: f32) -> Tensor {
        let (is_nan, fill) = (self.node("IsNaN", &[values]), self.scalar(fill));
        let filled = self.node("Where", &[&is_nan, &fill, values]);
        self.clip(&filled, low, high)
    }

    /// A layer with one output for each bias. `weights` has a row for each column of `inputs`.
    pub(crate) fn dense(&mut self, inputs: &Tensor, weights: &[f32], biases: &[f32]) -> Tensor {
        let weights = self.constant(weights, &[weights.len() / biases.len(), biases.len()]);
        let biases = self.constant(biases, &[biases.len()]);
        self.node("Gemm", &[inputs, &weights, &biases])
    }

    /// As [`lookup`](Self::lookup), for indices that are integers within the table.
    pub(crate) fn gather(&mut self, table: &[f32], indices: &Tensor) -> Tensor {
        let table = self.constant(table, &[table.len()]);
        self.node("Gather", &[&table, indices])
    }

    /// The running sums along the first axis.
    pub(crate) fn running_sums(&mut self, values: &Tensor) -> Tensor {
        let axis = self.integer(0);
        self.node("CumSum", &[values, &axis])
    }

    /// The sum along the first axis. Unlike `ReduceSum` it adds in a known order, and so rounds as the models do.
    pub(crate) fn ordered_sum(&mut self, values: &Tensor) -> Tensor {
        let (sums, last) = (self.running_sums(values), self.integer(-1));
        self.node("Gather", &[&sums, &last])
    }

    /// In `shape`, 0 keeps a length and -1 takes what is left.
    pub(crate) fn reshape(&mut self, values: &Tensor, shape: &[i64]) -> Tensor {
        let shape = self.integers(shape);
        self.node("Reshape", &[values, &shape])
    }

    /// The positions of the `k` smallest values, smallest first, and the earlier first of two that are equal.
    pub(crate) fn smallest(&mut self, values: &Tensor, k: usize) -> Tensor {
        let (k, sorted, positions) = (self.integers(&[k as i64]), self.tensor(), self.tensor());
        let attributes = vec![("largest", Attribute::Int(0))];
        self.nodes.push(proto::node("TopK", &[&values.0, &k.0], &[&sorted.0, &positions.0], attributes));
        positions
    }

    /// For each row, the one number that `reduce` makes of its squared distances to some points.
    ///
    /// `columns` holds the first coordinate of every point, then the second, and so on. Rows are taken one at a time,
    /// so that memory does not grow with the product of rows and points.
    pub(crate) fn by_distances(
        &mut self,
        rows: &Tensor,
        width: usize,
        columns: &[f32],
        reduce: impl FnOnce(&mut Self, &Tensor) -> Tensor,
    ) -> Tensor {
        let [zero, one, last_axis] = [0, 1, 2].map(|value| self.integers(&[value]));
        // ONNX Runtime cannot scan an empty batch, so that gets a row of zeros, whose result is cut off again.
        let count = self.node_with("Shape", &[rows], vec![("end", Attribute::Int(1))]);
        let (spare, scanned) = (self.constant(&vec![0.0; width], &[1, width]), self.node("Max", &[&count, &one]));
        let rows = self.node_with("Concat", &[rows, &spare], vec![("axis", Attribute::Int(0))]);
        let rows = self.node("Slice", &[&rows, &zero, &scanned, &zero]);
        let rows = self.node("Unsqueeze", &[&rows, &last_axis]);

        let outer = mem::take(&mut self.nodes);
        let (row, points) = (self.tensor(), self.constant(columns, &[width, columns.len() / width]));
        let differences = self.node("Sub", &[&points, &row]);
        let squares = self.node("Mul", &[&differences, &differences]);
        let distances = self.ordered_sum(&squares);
        let result = reduce(self, &distances);
        let nodes = mem::replace(&mut self.nodes, outer);

        let (input, output) = (proto::port(&row.0, &[Some(width), Some(1)]), proto::port(&result.0, &[Some(1)]));
        let body = Attribute::Graph(proto::graph("row", &nodes, &[], &[input], &[output]));
        let results = self.node_with("Scan", &[&rows], vec![("body", body), ("num_scan_inputs", Attribute::Int(1))]);
        self.node("Slice", &[&results, &zero, &count, &zero])
    }

    pub(crate) fn tree_ensemble(&mut self, rows: &Tensor, attributes: Vec<(&str, Attribute)>) -> Tensor {
        let sums = self.tensor();
        let node = proto::node("TreeEnsembleRegressor", &[&rows.0], &[&sums.0], attributes);
        self.nodes.push(proto::in_domain(node, TREE_OPERATORS.0));
        self.has_trees = true;
        sums
    }

    fn integer(&mut self, value: i64) -> Tensor {
        self.store(INT64, &[], value.to_le_bytes().to_vec())
    }

    fn integers(&mut self, values: &[i64]) -> Tensor {
        self.store(INT64, &[values.len()], values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    fn store(&mut self, element: i64, shape: &[usize], data: Vec<u8>) -> Tensor {
        let constant = self.tensor();
        self.constants.push(proto::tensor(&constant.0, element, shape, &data));
        constant
    }

    fn tensor(&mut self) -> Tensor {
        self.tensors += 1;
        Tensor(format!("_{}", self.tensors))
    }
}
