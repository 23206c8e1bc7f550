//! Records as Parquet.

use std::io::Write;
use std::sync::Arc;

use flow::{Encoding, Record, Type, Value};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as Node;

use super::Columns;

const GROUP_ROWS: usize = 1 << 15;
const GROUP_BYTES: usize = 32 << 20;

/// What a column of the file holds.
#[derive(Clone, Copy)]
enum Content {
    Key,
    Time,
    Cell(usize, Type),
}

pub struct Parquet<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    contents: Vec<Content>,
    rows: Vec<Record>,
    bytes: usize,
}

fn write_cells<T: DataType>(
    to: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<usize> {
    let (mut present, mut values) = (Vec::new(), Vec::new());
    for cell in cells {
        present.push(i16::from(cell.is_some()));
        values.extend(cell);
    }
    to.typed::<T>().write_batch(&values, Some(&present), None)
}

/// Makes Parquet strings. A run of equal texts shares one.
fn strings<'a>(texts: impl Iterator<Item = Option<&'a str>>) -> impl Iterator<Item = Option<ByteArray>> {
    let mut last = ByteArray::from("");
    texts.map(move |text| {
        if last.data() != text?.as_bytes() {
            last = text?.into();
        }
        Some(last.clone())
    })
}

fn bytes(value: &Value) -> Option<ByteArray> {
    match value {
        Value::Bytes(bytes) => Some(bytes.to_vec().into()),
        Value::Vector(numbers) => Some(Encoding::Json.write(numbers).into()),
        _ => None,
    }
}

impl<W: Write + Send> Parquet<W> {
    /// The file also stores the data's `credits`.
    pub fn new(to: W, columns: &Columns, credits: &[String]) -> Result<Self> {
        let own = columns.own();
        let leading =
            columns.schema.keyed.iter().map(|_| Content::Key).chain(columns.is_timed.then_some(Content::Time));
        let cells = own.iter().enumerate().map(|(at, column)| Content::Cell(at, column.holds));
        let contents: Vec<_> = leading.chain(cells).collect();
        let leaf = |(name, content): (&str, &Content)| {
            let (physical, logical) = match content {
                Content::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
                Content::Key | Content::Cell(_, Type::Text) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
                Content::Cell(_, Type::Flag) => (Physical::BOOLEAN, None),
                Content::Cell(_, Type::Integer) => (Physical::INT64, None),
                Content::Cell(_, Type::Number) => (Physical::DOUBLE, None),
                Content::Cell(_, Type::Json | Type::Vector(_)) => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
                Content::Cell(..) => (Physical::BYTE_ARRAY, None),
            };
            let leaf = Node::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
            leaf.with_logical_type(logical).build().map(Arc::new)
        };
        let leaves = columns.leading().chain(own.iter().map(|column| &*column.name)).zip(&contents).map(leaf);
        let schema = Node::group_type_builder("rows").with_fields(leaves.collect::<Result<_>>()?).build()?;
        let credits = vec![KeyValue::new("data".into(), credits.join("\n"))];
        let properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(credits));
        let writer = SerializedFileWriter::new(to, schema.into(), properties.build().into())?;
        Ok(Self { writer, contents, rows: Vec::new(), bytes: 0 })
    }

    fn write_group(&mut self) -> Result<()> {
        let (mut group, rows) = (self.writer.next_row_group()?, &self.rows);
        for content in &self.contents {
            let Some(mut column) = group.next_column()? else { break };
            let to = &mut column;
            match *content {
                Content::Key => {
                    write_cells::<ByteArrayType>(to, strings(rows.iter().map(|row| Some(row.key.as_str()))))
                }
                Content::Time => write_cells::<Int64Type>(to, rows.iter().map(|row| Some(row.time.0))),
                Content::Cell(at, holds) => {
                    let cells = rows.iter().map(|row| &row.values[at]);
                    match holds {
                        Type::Flag => write_cells::<BoolType>(to, cells.map(Value::flag)),
                        Type::Integer => write_cells::<Int64Type>(to, cells.map(Value::integer)),
                        Type::Number => write_cells::<DoubleType>(to, cells.map(Value::number)),
                        Type::Text | Type::Json => write_cells::<ByteArrayType>(to, strings(cells.map(Value::text))),
                        _ => write_cells::<ByteArrayType>(to, cells.map(bytes)),
                    }
                }
            }?;
            column.close()?;
        }
        group.close()?;
        (self.rows, self.bytes) = Default::default();
        Ok(())
    }

    /// Takes a record that has been [fitted](Columns::fit).
    pub fn write(&mut self, row: Record) -> Result<()> {
        self.bytes += row.weight() + size_of_val(&row.values[..]);
        self.rows.push(row);
        if self.rows.len() < GROUP_ROWS && self.bytes < GROUP_BYTES { Ok(()) } else { self.write_group() }
    }

    pub fn finish(mut self) -> Result<W> {
        if !self.rows.is_empty() {
            self.write_group()?;
        }
        self.writer.into_inner()
    }
}
