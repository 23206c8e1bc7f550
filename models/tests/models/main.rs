//! Tests of the public interface, in one binary because linking is slow.

mod conformance;
mod inputs;
mod onnx;
mod oracles;
mod properties;
mod table;
mod trees;
