//! Any table as numbers and a two-class label, for training.

use std::collections::BTreeSet;
use std::path::Path;

use flow::{Error, Value};
use stages::MAX_FIELDS;

use crate::cell::{self, Decimal, is_named};
use crate::failure;
use crate::reader::{ColumnType, TableReader};
use crate::survey::MAX_STATES;

pub struct Table {
    pub features: Vec<String>,
    /// TableRow after row, with NaN where a value is missing.
    pub values: Vec<f32>,
    pub labels: Vec<bool>,
    /// What was left out or interpreted, for the user to see.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Column {
    name: String,
    /// Numbers, or places among the `words`.
    values: Vec<f32>,
    /// In lower case, up to one more than [`MAX_STATES`].
    words: Vec<String>,
    has_numbers: bool,
    /// The first cell that is not a number, with its line.
    fault: Option<String>,
}

impl Column {
    fn push(&mut self, line: u64, value: &Value, decimal: Decimal) {
        let is_flag = |text: &&str| cell::flag(text).is_some();
        let word = value.text().filter(is_flag).map(|word| Err(format!("`{word}` is no number")));
        let number =
            word.unwrap_or_else(|| value.text().map_or(Ok(value.number()), |text| cell::number(text, decimal)));
        self.has_numbers |= matches!(number, Ok(Some(_)));
        let number = number.unwrap_or_else(|reason| {
            self.fault.get_or_insert_with(|| format!("on line {line}, in `{}`, {reason}", self.name));
            let word = value.text()?.to_lowercase();
            let place = self.words.iter().position(|known| *known == word).unwrap_or(self.words.len());
            self.words.extend((place == self.words.len() && place <= MAX_STATES).then_some(word));
            Some(place as f64)
        });
        self.values.push(number.map_or(f32::NAN, |number| number as f32));
    }

    fn classes(&self, notes: &mut Vec<String>) -> Result<Vec<bool>, String> {
        let Self { name, values, words, .. } = self;
        if words.len() > 2 {
            let shown: Vec<_> = words.iter().take(5).map(|word| flow::excerpt(word, 30)).collect();
            let count = if words.len() > MAX_STATES { "many".into() } else { words.len().to_string() };
            return Err(format!("the label `{name}` must have two values, and has {count}: {}", shown.join(", ")));
        }
        if let Some(first) = words.iter().min_by_key(|word| (cell::flag(word) != Some(false), cell::flag(word), *word))
        {
            return Ok(values.iter().map(|place| words[*place as usize] != *first).collect());
        }
        let least = values.iter().copied().fold(f32::INFINITY, f32::min);
        if values.iter().map(|value| value.to_bits()).collect::<BTreeSet<_>>().len() > 2 {
            if least != 0.0 || values.iter().any(|value| value.fract() != 0.0) {
                return Err(format!("the label `{name}` must have two values, or be a count from 0"));
            }
            notes.push(format!("`{name}` is read as a count, and anything above 0 as positive"));
        }
        Ok(values.iter().map(|value| *value != least).collect())
    }

    /// Itself, or one feature for each of its words.
    fn features(self) -> Vec<(String, Vec<f32>)> {
        if let Some(flags) =
            self.words.iter().map(|word| cell::flag(word)).collect::<Option<Vec<_>>>().filter(|flags| !flags.is_empty())
        {
            return vec![(
                self.name,
                self.values.iter().map(|own| if own.is_nan() { *own } else { flags[*own as usize].into() }).collect(),
            )];
        }
        let marks = |at: usize| {
            self.values.iter().map(|own| if own.is_nan() { *own } else { f32::from(*own == at as f32) }).collect()
        };
        let states: Vec<_> =
            self.words.iter().enumerate().map(|(at, word)| (format!("{}={word}", self.name), marks(at))).collect();
        if states.is_empty() { vec![(self.name, self.values)] } else { states }
    }
}

fn read(mut rows: TableReader, label: &str) -> Result<Result<Table, String>, Error> {
    let names: Vec<_> = rows.columns.iter().map(|(name, _)| name.clone()).collect();
    let is_timed: Vec<_> = rows.columns.iter().map(|(_, holds)| *holds == ColumnType::Time).collect();
    let at = match names.iter().position(|name| is_named(name, label)) {
        _ if names.len() > MAX_FIELDS => {
            return Ok(Err(format!("it has {} columns, and the limit is 1,000", names.len())));
        }
        _ if names.iter().any(|name| is_named(name, &format!("{label} (2)"))) => {
            return Ok(Err(format!("it has two columns called `{label}`")));
        }
        None => return Ok(Err(format!("it has no column `{label}`, only {}", flow::excerpt(&names.join(", "), 600)))),
        Some(at) => at,
    };
    rows.columns[at].1 = ColumnType::Text;
    let mut columns: Vec<_> = names.into_iter().map(|name| Column { name, ..Column::default() }).collect();
    let (decimal, mut unlabelled) = (rows.decimal, 0);
    for row in rows {
        let row = match row? {
            Ok(row) => row,
            Err(reject) => {
                return Ok(Err(format!(
                    "on line {}, {}",
                    reject.origin.rsplit(':').next().unwrap_or_default(),
                    reject.reason
                )));
            }
        };
        match row.values[at].text().is_none_or(cell::is_blank) {
            true => unlabelled += 1,
            false => {
                columns.iter_mut().zip(&row.values).for_each(|(column, value)| column.push(row.line, value, decimal))
            }
        }
    }
    let notes = Vec::from_iter((unlabelled > 0).then(|| format!("{unlabelled} rows without a label are left out")));
    Ok(assemble(columns.into_iter().zip(is_timed).collect(), at, notes))
}

fn assemble(mut columns: Vec<(Column, bool)>, label: usize, mut notes: Vec<String>) -> Result<Table, String> {
    let (label, _) = columns.remove(label);
    // Spreadsheets pad a table with empty columns, and pandas numbers its rows in one without a heading.
    columns.retain(|(column, _)| !column.name.is_empty());
    let is_mixed = |column: &&Column| column.has_numbers && column.words.len() <= MAX_STATES;
    if let Some(fault) = columns
        .iter()
        .map(|(column, _)| column)
        .chain([&label])
        .filter(is_mixed)
        .find_map(|column| column.fault.clone())
    {
        return Err(fault);
    }
    let labels = label.classes(&mut notes)?;
    if !labels.contains(&true) {
        return Err(format!("the label `{}` needs two classes, and has {}", label.name, labels.len().min(1)));
    }
    let mut features = Vec::new();
    for (column, is_timed) in columns {
        match column.words.len() {
            _ if is_timed => notes.push(format!("`{}` is left out, since it holds times", column.name)),
            count if count > MAX_STATES => {
                notes.push(format!("`{}` is left out: text with many different values", column.name))
            }
            count => {
                notes.extend((count > 0).then(|| format!("`{}` is read as {count} categories", column.name)));
                features.extend(column.features());
            }
        }
    }
    if features.is_empty() {
        return Err("it has no column of numbers besides the label".into());
    }
    let values = (0..labels.len()).flat_map(|row| features.iter().map(move |(_, values)| values[row])).collect();
    Ok(Table { features: features.into_iter().map(|(name, _)| name).collect(), values, labels, notes })
}

impl Table {
    /// Every other column of numbers or of a few words gives features.
    pub fn read(path: &Path, label: &str, decimal: Option<Decimal>) -> Result<Self, Error> {
        read(TableReader::open(path, None, decimal)?, label)?.map_err(|cause| failure(path, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Table, String> {
        Table::read(crate::file_with(text).path(), "y", None).map_err(|error| error.to_string())
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "x,y\n1.5,0\n2,1\n",
            "\u{feff}Export\r\n\r\n X ; Y \r\n1,5;no\r\n;\r\n2;yes\r\n",
            "\"x\",\"y\"\n\"7\",1.5,away\n\"8\",2,here\n",
            ",when,x,y\n0,2024-01-01,1.5,0\n1,2024-01-02,9,\n2,2024-01-03,2,1",
            "{\"x\":1.5,\"y\":false}\n{\"x\":2,\"y\":true}",
        ] {
            let table = read(text).unwrap();
            assert_eq!((table.values, table.labels), (vec![1.5, 2.0], vec![false, true]), "{text}");
        }
    }

    #[test]
    fn words_become_categories() {
        let table = read("mode,y\nheat,0\nCool,1\ncool,1\n").unwrap();
        assert_eq!(table.features, ["mode=heat", "mode=cool"]);
        assert_eq!(table.values, [1.0, 0.0, 0.0, 1.0, 0.0, 1.0]);
    }

    #[test]
    fn what_cannot_be_read_is_named_with_its_line() {
        for (text, expected) in [
            ("x,y\n1,0\n2 or 3,1\n", "on line 3, in `x`, `2 or 3` is not a plain number"),
            ("x,y\n1,0\n2\n", "on line 3, the line has 1 cells"),
            ("x,z\n1,0\n", "no column `y`, only x, z"),
            ("x,y\n1,1\n2,1\n", "needs two classes, and has 1"),
            ("x,y\n1,a\n2,b\n3,c\n", "must have two values, and has 3"),
            ("x;y\n1,234;0\n2;1\n", "set `decimal`"),
        ] {
            let error = read(text).map(drop).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
