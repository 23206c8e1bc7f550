//! A Parquet file's rows, as objects.

use std::fs::File;
use std::path::Path;

use flow::Time;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::Value as Json;

use super::{Fallible, Object, Objects};
use crate::stamp::civil;

/// `column` is unknown within a list or a map.
fn json(column: Option<&Type>, field: &Field) -> Json {
    let logical = column.and_then(|column| column.get_basic_info().logical_type_ref());
    let stamp = if let Some(LogicalType::Timestamp(stamp)) = logical { Some(stamp) } else { None };
    let is_local = stamp.is_some_and(|stamp| !stamp.is_adjusted_to_u_t_c);
    let time = |micros| if is_local { civil(Time(micros)).to_string() } else { Time(micros).to_string() };
    let text = match field {
        Field::Null => return Json::Null,
        Field::Group(row) => {
            let parts = column.filter(|column| column.is_group()).map_or(&[][..], Type::get_fields);
            let entry = |(at, (name, field)): (usize, (&String, _))| {
                (name.clone(), json(parts.get(at).map(|part| &**part), field))
            };
            return row.get_column_iter().enumerate().map(entry).collect();
        }
        Field::ListInternal(list) => return list.elements().iter().map(|item| json(None, item)).collect(),
        Field::MapInternal(map) => {
            let name = |key: &Field| if let Field::Str(key) = key { key.clone() } else { key.to_string() };
            return map.entries().iter().map(|(key, value)| (name(key), json(None, value))).collect();
        }
        Field::Str(text) if logical == Some(&LogicalType::Json) => {
            return serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into());
        }
        Field::Str(text) => text.clone(),
        Field::Bytes(bytes) => return bytes.data().into(),
        Field::Long(nanos) if stamp.is_some_and(|stamp| stamp.unit == TimeUnit::NANOS) => time(nanos.div_euclid(1000)),
        Field::Long(nanos) if matches!(logical, Some(LogicalType::Time(_))) => {
            civil(Time(nanos / 1000)).time().to_string()
        }
        Field::TimestampMicros(micros) => time(*micros),
        Field::TimestampMillis(millis) => time(millis.saturating_mul(1000)),
        Field::Date(days) => civil(Time(i64::from(*days).saturating_mul(86_400_000_000))).date().to_string(),
        Field::Bool(flag) => return (*flag).into(),
        Field::Long(number) => return (*number).into(),
        Field::Double(number) => return (*number).into(),
        // By its shortest text, so that 21.3 in single precision stays 21.3.
        Field::Float(number) => return number.to_string().parse::<f64>().ok().into(),
        other => {
            let text = other.to_string();
            return text.parse().map_or(Json::String(text), Json::Number);
        }
    };
    text.into()
}

pub(super) fn open(path: &Path) -> Fallible<Objects> {
    let reader = SerializedFileReader::new(File::open(path)?)?;
    let (schema, mut rows) = (reader.metadata().file_metadata().schema().clone(), (1..).zip(reader));
    Ok(Box::new(move || {
        let Some((number, row)) = rows.next() else { return Ok(None) };
        Ok(Some((number, Object::Parsed(json(Some(&schema), &Field::Group(row?))))))
    }))
}
