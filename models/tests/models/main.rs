//! Tests of the public interface, in one binary because linking is slow.

mod conformance;
mod federated;
mod inputs;
mod onnx;
mod oracles;
mod own;
mod portable;
mod properties;
mod python;
mod scikit_learn;
mod table;
mod trees;
