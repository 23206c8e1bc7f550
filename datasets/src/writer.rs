//! Writes records as a CSV or Parquet table, with `house` and `time` before their own columns.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flow::{Column, Error, Record, Type, Value};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as Node;
use tempfile::NamedTempFile;

use crate::failure;

const ROW_GROUP: usize = 1 << 15;

enum Format {
    Csv(Box<csv::Writer<Box<dyn Write>>>),
    Parquet(Box<SerializedFileWriter<BufWriter<File>>>, Vec<Record>),
}

pub struct TableWriter {
    path: PathBuf,
    /// Takes the table's name once it is whole. Standard output needs none.
    draft: Option<NamedTempFile>,
    types: Vec<Type>,
    format: Format,
}

/// Keeps a spreadsheet from taking text for a formula.
fn inert(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}").into() } else { text.into() }
}

/// Rows of text and numbers as CSV.
pub fn csv_of(rows: impl IntoIterator<Item = Vec<String>>) -> Result<Vec<u8>, Error> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let cell = |text: String| if text.parse::<f64>().is_ok() { text } else { inert(&text).into_owned() };
    rows.into_iter().try_for_each(|row| writer.write_record(row.into_iter().map(cell))).map_err(Error::failed)?;
    writer.into_inner().map_err(Error::failed)
}

fn csv_to(to: Box<dyn Write>, columns: &[Column]) -> csv::Result<Format> {
    let mut writer = csv::Writer::from_writer(to);
    let names = ["house", "time"].into_iter().chain(columns.iter().map(|column| column.name.as_str()));
    writer.write_record(names.map(|name| inert(name).into_owned()))?;
    Ok(Format::Csv(writer.into()))
}

fn parquet_to(file: File, columns: &[Column], credits: &[String]) -> ParquetResult<Format> {
    let leaf = |name: &str, physical, logical| {
        let leaf = Node::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
        leaf.with_logical_type(logical).build().map(Arc::new)
    };
    let column = |name: &str, holds| match holds {
        Type::Flag => leaf(name, Physical::BOOLEAN, None),
        Type::Integer => leaf(name, Physical::INT64, None),
        Type::Number => leaf(name, Physical::DOUBLE, None),
        _ => leaf(name, Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let first = [
        column("house", Type::Text),
        leaf("time", Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
    ];
    let leaves = first.into_iter().chain(columns.iter().map(|own| column(&own.name, own.holds)));
    let schema = Node::group_type_builder("rows").with_fields(leaves.collect::<Result<_, _>>()?).build()?;
    let credits = vec![KeyValue::new("data".into(), credits.join("\n"))];
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(credits));
    let writer = SerializedFileWriter::new(BufWriter::new(file), schema.into(), properties.build().into())?;
    Ok(Format::Parquet(writer.into(), Vec::new()))
}

fn write_cells<T: DataType>(
    to: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = Option<T::T>>,
) -> ParquetResult<usize> {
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

fn write_group(
    writer: &mut SerializedFileWriter<BufWriter<File>>,
    types: &[Type],
    rows: &[Record],
) -> ParquetResult<()> {
    let (mut group, mut at) = (writer.next_row_group()?, 0);
    while let Some(mut column) = group.next_column()? {
        let cells = rows.iter().map(|row| &row.values[at - 2]);
        match at {
            0 => write_cells::<ByteArrayType>(&mut column, strings(rows.iter().map(|row| Some(row.key.as_str())))),
            1 => write_cells::<Int64Type>(&mut column, rows.iter().map(|row| Some(row.time.0))),
            _ => match types[at - 2] {
                Type::Flag => write_cells::<BoolType>(&mut column, cells.map(Value::flag)),
                Type::Integer => write_cells::<Int64Type>(&mut column, cells.map(Value::integer)),
                Type::Number => write_cells::<DoubleType>(&mut column, cells.map(Value::number)),
                _ => write_cells::<ByteArrayType>(&mut column, strings(cells.map(Value::text))),
            },
        }?;
        column.close()?;
        at += 1;
    }
    group.close().map(drop)
}

impl TableWriter {
    /// A table in the format that the file's name ends in. A Parquet file also stores the data's `credits`.
    pub fn create(path: &Path, columns: &[Column], credits: &[String]) -> Result<Self, Error> {
        let ending = path.extension().and_then(|ending| ending.to_str()).unwrap_or_default().to_lowercase();
        let mut builder = tempfile::Builder::new();
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let draft = builder.tempfile_in(path.parent().unwrap_or(path)).map_err(|cause| failure(path, cause.kind()))?;
        let file = draft.as_file().try_clone().map_err(|cause| failure(path, cause))?;
        let format = match ending.as_str() {
            "csv" => csv_to(Box::new(file), columns).map_err(|cause| failure(path, cause))?,
            "parquet" => parquet_to(file, columns, credits).map_err(|cause| failure(path, cause))?,
            _ => return Err(failure(path, "its name must end in .csv or .parquet")),
        };
        Ok(Self {
            path: path.into(),
            draft: Some(draft),
            types: columns.iter().map(|column| column.holds).collect(),
            format,
        })
    }

    /// CSV on standard output.
    pub fn print(columns: &[Column]) -> Result<Self, Error> {
        let format = csv_to(Box::new(io::stdout()), columns).map_err(Error::failed)?;
        Ok(Self { path: "standard output".into(), draft: None, types: Vec::new(), format })
    }

    pub fn write(&mut self, record: Record) -> Result<(), Error> {
        match &mut self.format {
            Format::Csv(writer) => {
                let cell = |value: &Value| match value {
                    Value::Text(text) => inert(text).into_owned(),
                    other => other.number().map_or(String::new(), |number| number.to_string()),
                };
                let first = [inert(record.key.as_str()).into_owned(), record.time.to_string()];
                writer
                    .write_record(first.into_iter().chain(record.values.iter().map(cell)))
                    .map_err(|cause| failure(&self.path, cause))
            }
            Format::Parquet(writer, rows) => {
                rows.push(record);
                if rows.len() < ROW_GROUP {
                    return Ok(());
                }
                write_group(writer, &self.types, &std::mem::take(rows)).map_err(|cause| failure(&self.path, cause))
            }
        }
    }

    /// Until this succeeds, an earlier file of the same name stays as it was.
    pub fn finish(self) -> Result<(), Error> {
        let written = match self.format {
            Format::Csv(mut writer) => writer.flush(),
            Format::Parquet(mut writer, rows) => {
                let last = if rows.is_empty() { Ok(()) } else { write_group(&mut writer, &self.types, &rows) };
                last.and_then(|()| writer.close().map(drop)).map_err(io::Error::other)
            }
        };
        let keep =
            |draft: NamedTempFile| draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&self.path).map(drop)?));
        written.and_then(|()| self.draft.map_or(Ok(()), keep)).map_err(|cause| failure(&self.path, cause))
    }
}

#[cfg(test)]
mod tests {
    use flow::{Schema, Time};

    use super::*;

    #[test]
    fn a_name_that_looks_like_a_formula_stays_text_and_a_negative_number_stays_a_number() {
        let folder = tempfile::tempdir().unwrap();
        let (path, schema) = (folder.path().join("rows.csv"), Schema::new([("t", Type::Number), ("door", Type::Flag)]));
        let mut writer = TableWriter::create(&path, &schema.columns, &[]).unwrap();
        writer.write(Record::new("=1+1".into(), Time(0), vec![Value::Number(-1.5), Value::Null])).unwrap();
        assert!(!path.exists(), "half a table never has the table's name");
        writer.finish().unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "house,time,t,door\n'=1+1,1970-01-01T00:00:00Z,-1.5,\n");
    }
}
