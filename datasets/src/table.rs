//! Any CSV or Parquet table, as numbers and a two-class label for training.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use csv::{ByteRecord, ReaderBuilder};
use flow::Error;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use stages::MAX_FIELDS;

use crate::cell::{self, Decimal, SAMPLE, SEPARATORS, is_named};
use crate::failure;

pub struct Table {
    pub features: Vec<String>,
    /// Row after row, with NaN where a value is missing.
    pub values: Vec<f32>,
    pub labels: Vec<bool>,
    /// What was left out or interpreted, for the user to see.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Column {
    name: String,
    values: Vec<f32>,
    /// The first cell that is not a number, with its line.
    fault: Option<String>,
    has_numbers: bool,
}

/// Gathers rows of text.
struct Builder {
    columns: Vec<Column>,
    label: usize,
    decimal: Decimal,
    labels: Vec<String>,
    unlabelled: usize,
}

impl Builder {
    fn new(headings: Vec<String>, label: &str, decimal: Decimal) -> Result<Self, String> {
        if headings.len() > MAX_FIELDS {
            return Err(format!("it has {} columns, and the limit is 1,000", headings.len()));
        }
        let exact = headings.iter().any(|heading| heading == label);
        let is_label = |at: &usize| if exact { headings[*at] == label } else { is_named(&headings[*at], label) };
        let label = match (0..headings.len()).filter(is_label).collect::<Vec<_>>()[..] {
            [at] => at,
            [] => return Err(format!("it has no column `{label}`, only {}", cell::excerpt(&headings.join(", "), 600))),
            _ => return Err(format!("it has two columns called `{label}`")),
        };
        let columns =
            headings.into_iter().map(|name| Column { name: name.trim().into(), ..Column::default() }).collect();
        Ok(Self { columns, label, decimal, labels: Vec::new(), unlabelled: 0 })
    }

    fn add(&mut self, line: u64, cells: &[impl AsRef<str>]) {
        let label = cells[self.label].as_ref();
        if cell::number(label, self.decimal) == Ok(None) {
            self.unlabelled += 1;
            return;
        }
        self.labels.push(label.trim().into());
        for (column, text) in self.columns.iter_mut().zip(cells) {
            let number = cell::number(text.as_ref(), self.decimal).unwrap_or_else(|reason| {
                column.fault.get_or_insert_with(|| format!("on line {line}, in `{}`, {reason}", column.name));
                None
            });
            column.has_numbers |= number.is_some();
            column.values.push(number.map_or(f32::NAN, |number| number as f32));
        }
    }

    fn classes(&self, label: &Column, notes: &mut Vec<String>) -> Result<Vec<bool>, String> {
        if label.fault.is_none() {
            let least = label.values.iter().copied().fold(f32::INFINITY, f32::min);
            let mut others = label.values.iter().filter(|value| **value != least);
            if others.next().is_some_and(|first| others.any(|other| other != first)) {
                if least != 0.0 || label.values.iter().any(|value| value.fract() != 0.0) {
                    return Err(format!("the label `{}` must have two values, or be a count from 0", label.name));
                }
                notes.push(format!("`{}` is read as a count, and anything above 0 as positive", label.name));
            }
            return Ok(label.values.iter().map(|value| *value != least).collect());
        }
        let names: BTreeSet<_> = self.labels.iter().map(|name| name.to_lowercase()).collect();
        if names.len() > 2 {
            let shown: Vec<_> = names.iter().take(5).map(|name| cell::excerpt(name, 30)).collect();
            return Err(format!(
                "the label `{}` must have two values, and has {}: {}",
                label.name,
                names.len(),
                shown.join(", ")
            ));
        }
        Ok(self.labels.iter().map(|name| names.first() != Some(&name.to_lowercase())).collect())
    }

    fn finish(mut self) -> Result<Table, String> {
        let (label, mut notes) = (self.columns.remove(self.label), Vec::new());
        let labels = self.classes(&label, &mut notes)?;
        if !labels.contains(&true) {
            return Err(format!("the label `{}` needs two classes, and has {}", label.name, labels.len().min(1)));
        }
        // Spreadsheets pad a table with empty columns, and pandas numbers its rows in one without a heading.
        self.columns.retain(|column| !column.name.is_empty());
        let (text, numeric): (Vec<_>, Vec<_>) = self.columns.into_iter().partition(|column| column.fault.is_some());
        if let Some(fault) = text.iter().find(|column| column.has_numbers).and_then(|column| column.fault.clone()) {
            return Err(fault);
        }
        if numeric.is_empty() {
            return Err("it has no column of numbers besides the label".into());
        }
        notes.extend(
            text.into_iter().filter_map(|column| Some(format!("`{}` is left out: {}", column.name, column.fault?))),
        );
        notes.extend((self.unlabelled > 0).then(|| format!("{} rows without a label are left out", self.unlabelled)));
        let values = (0..labels.len()).flat_map(|row| numeric.iter().map(move |column| column.values[row])).collect();
        Ok(Table { features: numeric.into_iter().map(|column| column.name).collect(), values, labels, notes })
    }
}

fn records<R: Read>(from: R, separator: u8) -> csv::ByteRecordsIntoIter<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(from).into_byte_records()
}

fn cells(record: &ByteRecord) -> Result<Vec<&str>, String> {
    let not_text = |_| format!("line {} is not UTF-8 text; save the file as CSV in UTF-8", line_of(record));
    record.iter().map(str::from_utf8).collect::<Result<_, _>>().map_err(not_text)
}

fn line_of(record: &ByteRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

fn read_csv(path: &Path, label: &str) -> Result<Builder, Box<dyn std::error::Error>> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    file.by_ref().take(SAMPLE).read_to_end(&mut start)?;
    let names_label = |record: ByteRecord| {
        record.len() > 1 && cells(&record).is_ok_and(|cells| cells.iter().any(|cell| is_named(cell, label)))
    };
    let header_with =
        |separator| Some((records(&start[..], separator).flatten().take(30).position(names_label)?, separator));
    let (skipped, separator) = SEPARATORS.into_iter().filter_map(header_with).min().unwrap_or((0, b','));

    let decimal = Decimal::of(&start, separator);
    let mut records = records(start.chain(file), separator).skip(skipped);
    let header = records.next().ok_or("it is empty")??;
    let headings = cells(&header)?;
    let mut builder = Builder::new(headings.iter().copied().map(String::from).collect(), label, decimal)?;
    let mut row_names = None;
    for record in records {
        let record = record?;
        let cells = cells(&record)?;
        if cells == headings || cells.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        // R starts each line with a row name that has no heading.
        let skip = *row_names
            .get_or_insert(usize::from(cells.len() == headings.len() + 1 && !cells[headings.len()].is_empty()));
        match cells[skip..].split_at_checked(headings.len()) {
            Some((cells, rest)) if rest.iter().all(|cell| cell.trim().is_empty()) => {
                builder.add(line_of(&record), cells)
            }
            _ => Err(format!(
                "line {} has {} cells where {} are expected",
                line_of(&record),
                cells.len(),
                headings.len() + skip
            ))?,
        }
    }
    Ok(builder)
}

fn read_parquet(path: &Path, label: &str) -> Result<Builder, Box<dyn std::error::Error>> {
    let reader = SerializedFileReader::new(File::open(path)?)?;
    let headings =
        reader.metadata().file_metadata().schema().get_fields().iter().map(|field| field.name().into()).collect();
    let mut builder = Builder::new(headings, label, Decimal::Point)?;
    for (line, row) in (1..).zip(reader.get_row_iter(None)?) {
        let text = |(_, field)| if let Field::Str(text) = field { text } else { Field::to_string(&field) };
        builder.add(line, &row?.into_columns().into_iter().map(text).collect::<Vec<_>>());
    }
    Ok(builder)
}

impl Table {
    /// Every other column of numbers is a feature.
    pub fn read(path: &Path, label: &str) -> Result<Self, Error> {
        let is_parquet = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("parquet"));
        let builder = if is_parquet { read_parquet(path, label) } else { read_csv(path, label) };
        builder.map_err(|cause| failure(path, cause))?.finish().map_err(|cause| failure(path, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Table, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Table::read(file.path(), "y").map_err(|error| error.to_string())
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "x,y\n1.5,0\n2,1\n",
            "\u{feff}Export\r\n\r\n X ; Y \r\n1,5;no\r\n;\r\n2;yes\r\n",
            "\"x\",\"y\"\n\"7\",1.5,absent\n\"8\",2,present\n",
            ",when,x,y\n0,2024-01-01,1.5,0\n1,2024-01-02,9,\n2,2024-01-03,2,1",
        ] {
            let table = read(text).unwrap();
            assert_eq!((table.values, table.labels), (vec![1.5, 2.0], vec![false, true]), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_named_with_its_line() {
        for (text, expected) in [
            ("x,y\n1,0\n2 kg,1\n", "on line 3, in `x`, `2 kg` is not a plain number"),
            ("x,y\n1,0\n2\n", "line 3 has 1 cells where 2 are expected"),
            ("x,z\n1,0\n", "no column `y`, only x, z"),
            ("x,y\n1,1\n2,1\n", "needs two classes, and has 1"),
            ("x,y\n1,a\n2,b\n3,c\n", "must have two values, and has 3"),
        ] {
            let error = read(text).map(drop).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
