//! A Parquet file's rows. Nested columns are joined with points, as in JSON.

use std::fs::File;
use std::path::Path;

use flow::Time;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::{BLOCK_CELLS, Block, Fallible, Format};
use crate::stamp::civil;

fn headings(column: &Type, path: String) -> Vec<String> {
    if column.is_primitive() || column.get_basic_info().logical_type_ref().is_some() {
        return vec![path];
    }
    let inner =
        |part: &Type| headings(part, [path.as_str(), if path.is_empty() { "" } else { "." }, part.name()].concat());
    column.get_fields().iter().flat_map(|part| inner(part)).collect()
}

fn push(column: &Type, field: Field, cells: &mut Vec<String>) {
    let logical = column.get_basic_info().logical_type_ref();
    let stamp = if let Some(LogicalType::Timestamp(stamp)) = logical { Some(stamp) } else { None };
    let is_local = stamp.is_some_and(|stamp| !stamp.is_adjusted_to_u_t_c);
    let time = |micros| if is_local { civil(Time(micros)).to_string() } else { Time(micros).to_string() };
    let text = match field {
        Field::Group(row) if logical.is_none() => {
            let parts = column.get_fields().iter().zip(row.into_columns());
            return parts.for_each(|(part, (_, field))| push(part, field, cells));
        }
        Field::Null if column.is_primitive() => String::new(),
        Field::Null => return cells.extend(headings(column, String::new()).iter().map(|_| String::new())),
        Field::Str(text) => text,
        Field::Float(number) => number.to_string(),
        Field::Double(number) => number.to_string(),
        Field::Long(nanos) if stamp.is_some_and(|stamp| stamp.unit == TimeUnit::NANOS) => time(nanos.div_euclid(1000)),
        Field::TimestampMicros(micros) => time(micros),
        Field::TimestampMillis(millis) => time(millis.saturating_mul(1000)),
        Field::Date(days) => civil(Time(i64::from(days).saturating_mul(86_400_000_000))).date().to_string(),
        Field::Long(nanos) if matches!(logical, Some(LogicalType::Time(_))) => {
            civil(Time(nanos / 1000)).time().to_string()
        }
        other => other.to_string(),
    };
    cells.push(text);
}

pub(super) fn open(path: &Path) -> Fallible<Format> {
    let reader = SerializedFileReader::new(File::open(path)?)?;
    let schema = reader.metadata().file_metadata().schema().clone();
    let (headings, mut rows) = (headings(&schema, String::new()), (1..).zip(reader));
    Ok(Box::new(move || {
        let mut block = Vec::new();
        for (number, row) in rows.by_ref().take(BLOCK_CELLS.div_ceil(headings.len().max(1))) {
            let mut cells = Vec::with_capacity(headings.len());
            push(&schema, Field::Group(row?), &mut cells);
            block.push((number, Ok(cells)));
        }
        Ok(Block::parsed(&headings, block))
    }))
}
