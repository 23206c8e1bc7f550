//! Any table as numbers and a label, for training.

use std::path::Path;

use flow::{Error, Value};
use serde_json::json;
use stages::{MAX_FIELDS, Target, TargetKind};

use crate::cell::{self, Decimal, is_named};
use crate::failure;
use crate::reader::{ColumnType, TableReader};
use crate::survey::MAX_STATES;

/// A count from 0 with up to this many different values is taken for one of people.
const HEADS: usize = 10;

pub struct Table {
    pub features: Vec<String>,
    /// Row after row, with NaN where a value is missing.
    pub values: Vec<f32>,
    pub target: Target,
    /// As [`Target::label`] gives them.
    pub labels: Vec<f32>,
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

    /// Its different values in order: numbers, or places among the words.
    fn distinct(&self) -> Vec<f32> {
        let mut distinct: Vec<_> = self.values.iter().map(|value| value + 0.0).collect();
        distinct.sort_by(f32::total_cmp);
        distinct.dedup();
        if !self.words.is_empty() {
            let word = |place: &f32| self.words.get(*place as usize);
            distinct
                .sort_by_key(|place| word(place).map(|word| (cell::flag(word) != Some(false), cell::flag(word), word)));
        }
        distinct
    }

    /// Itself as the label. Without a `wish`, its values show what kind it is.
    fn labels(&self, wish: Option<TargetKind>, notes: &mut Vec<String>) -> Result<(Target, Vec<f32>), String> {
        let (Self { name, values, words, .. }, distinct) = (self, self.distinct());
        let is_whole = words.is_empty() && distinct.iter().all(|value| value.fract() == 0.0);
        let is_count = is_whole && distinct.first() == Some(&0.0);
        let usual = match distinct.len() {
            ..=2 => TargetKind::Presence,
            ..=HEADS if is_count => TargetKind::Presence,
            _ if words.is_empty() => TargetKind::Number,
            _ => TargetKind::Classes,
        };
        match wish.unwrap_or(usual) {
            _ if distinct.len() < 2 => Err(format!("the label `{name}` needs two classes, and has {}", distinct.len())),
            _ if words.len() > MAX_STATES => Err(format!("the label `{name}` has over {MAX_STATES} different words")),
            TargetKind::Presence if distinct.len() == 2 || is_count => {
                let note =
                    "is read as a count, and anything above 0 as positive; --target classes or number keeps the count";
                notes.extend((distinct.len() > 2 && wish.is_none()).then(|| format!("`{name}` {note}")));
                Ok((Target::Presence, values.iter().map(|value| f32::from(*value != distinct[0])).collect()))
            }
            TargetKind::Presence => Err(format!("the label `{name}` must have two values, or be a count from 0")),
            TargetKind::Number if words.is_empty() => Ok((Target::Number, values.clone())),
            TargetKind::Number => Err(format!("the label `{name}` holds words, and no numbers")),
            TargetKind::Classes => {
                let class = |own: &f32| match words.get(*own as usize) {
                    Some(word) => json!(word),
                    None => {
                        if is_whole {
                            json!(*own as i64)
                        } else {
                            json!(own)
                        }
                    }
                };
                let target = Target::try_from(json!({ "classes": distinct.iter().map(class).collect::<Vec<_>>() }));
                let target =
                    target.map_err(|_| format!("the label `{name}` must have up to 64 whole numbers, or words"))?;
                let place = |value: &f32| distinct.iter().position(|own| own == value).unwrap_or(0) as f32;
                Ok((target, values.iter().map(place).collect()))
            }
        }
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

fn read(mut rows: TableReader, label: &str, wish: Option<TargetKind>) -> Result<Result<Table, String>, Error> {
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
    Ok(assemble(columns.into_iter().zip(is_timed).collect(), at, wish, notes))
}

fn assemble(
    mut columns: Vec<(Column, bool)>,
    label: usize,
    wish: Option<TargetKind>,
    mut notes: Vec<String>,
) -> Result<Table, String> {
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
    let (target, labels) = label.labels(wish, &mut notes)?;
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
    Ok(Table { features: features.into_iter().map(|(name, _)| name).collect(), values, target, labels, notes })
}

impl Table {
    /// Every other column of numbers or of a few words gives features.
    pub fn read(path: &Path, label: &str, target: Option<TargetKind>, decimal: Option<Decimal>) -> Result<Self, Error> {
        read(TableReader::open(path, decimal)?, label, target)?.map_err(|cause| failure(path, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Table, String> {
        Table::read(crate::file_with(text).path(), "y", None, None).map_err(|error| error.to_string())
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
            assert_eq!((table.values, table.labels), (vec![1.5, 2.0], vec![0.0, 1.0]), "{text}");
        }
    }

    #[test]
    fn the_label_shows_its_kind_unless_one_is_asked_for() {
        let read = |labels: &str, wish| {
            let text: String =
                ["x,y\n".into()].into_iter().chain(labels.split(' ').map(|y| format!("1,{y}\n"))).collect();
            Table::read(crate::file_with(&text).path(), "y", wish, None)
                .map(|table| (json!(table.target), table.labels))
                .ok()
        };
        assert_eq!(read("c A b", None), Some((json!({ "classes": ["a", "b", "c"] }), vec![2.0, 0.0, 1.0])));
        assert_eq!(read("2.5 0 -1", None), Some((json!("number"), vec![2.5, 0.0, -1.0])));
        assert_eq!(read("5 0 1", None), Some((json!("presence"), vec![1.0, 0.0, 1.0])));
        assert_eq!(
            read("5 0 1", Some(TargetKind::Classes)),
            Some((json!({ "classes": [0, 1, 5] }), vec![2.0, 0.0, 1.0]))
        );
        assert_eq!([read("a b", Some(TargetKind::Number)), read("0.5 1 2", Some(TargetKind::Classes))], [None, None]);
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
            ("x;y\n1,234;0\n2;1\n", "set `decimal`"),
        ] {
            let error = read(text).map(drop).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
