//! The few messages of `onnx.proto` that an export needs, in the wire format of Protocol Buffers.

use std::collections::BTreeMap;

/// Old versions, so that old runtimes can read the file too.
const IR_VERSION: i64 = 8;
const STANDARD_OPERATORS: (&str, i64) = ("", 17);
pub(super) const TREE_OPERATORS: (&str, i64) = ("ai.onnx.ml", 3);

/// `TensorProto.DataType`.
pub(super) const FLOAT: i64 = 1;
pub(super) const INT64: i64 = 7;

/// Encoded fields. Each method adds one, under the number that the schema gives it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    fn float(self, field: u64, value: f32) -> Self {
        self.varint(field << 3 | 5).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | 2).varint(value.as_ref().len() as u64).raw(value.as_ref())
    }

    fn repeated(self, field: u64, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(crate) enum Attribute {
    Int(i64),
    Graph(Message),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<&'static str>),
}

/// `AttributeProto`.
fn attribute((name, value): (&str, Attribute)) -> Message {
    let named = Message::default().bytes(1, name);
    let (kind, message) = match value {
        Attribute::Int(value) => (2, named.int(3, value)),
        Attribute::Graph(graph) => (5, named.bytes(6, graph)),
        Attribute::Floats(values) => (6, values.into_iter().fold(named, |message, value| message.float(7, value))),
        Attribute::Ints(values) => (7, values.into_iter().fold(named, |message, value| message.int(8, value))),
        Attribute::Strings(values) => (8, named.repeated(9, values)),
    };
    message.int(20, kind)
}

/// `NodeProto`, of a standard operator unless [`in_domain`] follows.
pub(super) fn node(operator: &str, inputs: &[&str], outputs: &[&str], attributes: Vec<(&str, Attribute)>) -> Message {
    let attributes = attributes.into_iter().map(attribute);
    Message::default().repeated(1, inputs).repeated(2, outputs).bytes(4, operator).repeated(5, attributes)
}

pub(super) fn in_domain(node: Message, domain: &str) -> Message {
    node.bytes(7, domain)
}

/// `TensorProto`, whose `data` is little-endian.
pub(super) fn tensor(name: &str, element: i64, shape: &[usize], data: &[u8]) -> Message {
    let shaped = shape.iter().fold(Message::default(), |message, &length| message.int(1, length as i64));
    shaped.int(2, element).bytes(8, name).bytes(9, data)
}

/// `ValueInfoProto` of a tensor of floats. A length of `None` is the number of rows.
pub(super) fn port(name: &str, shape: &[Option<usize>]) -> Message {
    let dimensions = shape.iter().map(|length| match *length {
        Some(length) => Message::default().int(1, length as i64),
        None => Message::default().bytes(2, "N"),
    });
    let tensor = Message::default().int(1, FLOAT).bytes(2, Message::default().repeated(1, dimensions));
    Message::default().bytes(1, name).bytes(2, Message::default().bytes(1, tensor))
}

/// `GraphProto`.
pub(super) fn graph(
    name: &str,
    nodes: &[Message],
    constants: &[Message],
    inputs: &[Message],
    outputs: &[Message],
) -> Message {
    let computed = Message::default().repeated(1, nodes).bytes(2, name).repeated(5, constants);
    computed.repeated(11, inputs).repeated(12, outputs)
}

/// `ModelProto`, which is a whole file.
pub(super) fn model(graph: Message, has_trees: bool, metadata: &BTreeMap<String, String>) -> Vec<u8> {
    let operators = [STANDARD_OPERATORS].into_iter().chain(has_trees.then_some(TREE_OPERATORS));
    Message::default()
        .int(1, IR_VERSION)
        .bytes(2, "mlflow-iot")
        .bytes(3, env!("CARGO_PKG_VERSION"))
        .bytes(7, graph)
        .repeated(8, operators.map(|(domain, version)| Message::default().bytes(1, domain).int(2, version)))
        .repeated(14, metadata.iter().map(|(key, value)| Message::default().bytes(1, key).bytes(2, value)))
        .0
}
