//! Any table as typed rows, in the file's own order.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use flow::{Error, Reject, Value};

use crate::cell::{self, Decimal, is_named};
use crate::failure;
use crate::notation::Notation;
use crate::preview::{Holds, Sampled, preview};
use crate::table::{Block, blocks};

/// What a column holds, going by its first rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnType {
    Flag,
    /// Whole or not, since a fraction may come at any row.
    Number,
    /// Given as text.
    Time,
    Text,
}

pub struct TableRow {
    /// Its line in the file, or its number where a file has no lines.
    pub line: u64,
    pub values: Vec<Value>,
}

/// Gives each row, or its reject. A cell that does not fit its column is null, and has a reject before its row.
pub struct TableReader {
    /// Types may be changed before the first row is taken.
    pub columns: Vec<(String, ColumnType)>,
    pub decimal: Decimal,
    path: PathBuf,
    blocks: Box<dyn Iterator<Item = Result<Block, Error>> + Send>,
    ready: VecDeque<Result<TableRow, Reject>>,
}

fn type_of(column: &Sampled) -> ColumnType {
    let is_code = |text: &str| {
        text.bytes().all(|byte| byte.is_ascii_digit()) && ((text.len() > 1 && text.starts_with('0')) || text.len() > 16)
    };
    match column.holds {
        Holds::Times => ColumnType::Time,
        Holds::Flags if column.filled().all(|text| cell::flag(text).is_some()) => ColumnType::Flag,
        // A leading zero or a seventeenth digit would be lost.
        Holds::Numbers if !column.filled().any(is_code) => ColumnType::Number,
        _ => ColumnType::Text,
    }
}

impl TableReader {
    pub fn open(path: &Path, decimal: Option<Decimal>) -> Result<Self, Error> {
        let columns: Vec<_> = preview(path)?.iter().map(|column| (column.name.clone(), type_of(column))).collect();
        let dated: Vec<_> =
            columns.iter().filter(|(_, holds)| *holds == ColumnType::Time).map(|(name, _)| name.clone()).collect();
        let notation = Notation::of(path, &dated, None, decimal)?;
        if let Some(doubt) = notation.doubt_of_numbers() {
            return Err(failure(path, doubt));
        }
        let (decimal, blocks) = (notation.mark(), Box::new(blocks(path)?));
        Ok(Self { columns, decimal, path: path.into(), blocks, ready: VecDeque::new() })
    }

    fn value(&self, text: &str, holds: ColumnType) -> Result<Value, String> {
        let number = || {
            cell::plain(text, self.decimal).map_or_else(|| cell::number(text, self.decimal), |number| Ok(Some(number)))
        };
        Ok(match holds {
            ColumnType::Number => number()?.map_or(Value::Null, Value::Number),
            ColumnType::Flag => cell::flag(text)
                .map_or_else(|| number().map(|number| number.map(|number| number != 0.0)), |flag| Ok(Some(flag)))?
                .into(),
            _ if text.is_empty() => Value::Null,
            _ => Value::Text(text.into()),
        })
    }

    fn read(&mut self, block: &Block) {
        let place = |(at, (name, _)): (usize, &(String, _))| match block.headings.get(at) {
            Some(heading) if heading == name => Some(at),
            _ => block.headings.iter().position(|heading| is_named(heading, name)),
        };
        let places: Vec<_> = self.columns.iter().enumerate().map(place).collect();
        let new: Vec<_> = (0..block.headings.len()).filter(|at| !places.contains(&Some(*at))).collect();
        let mut ready = std::mem::take(&mut self.ready);
        block.each(|row| {
            let cells = match row.cells {
                Ok(cells) => cells,
                Err(reason) => return ready.push_back(Err(row.reject(&self.path, reason))),
            };
            let mut reject = |reason| ready.push_back(Err(row.reject(&self.path, reason)));
            for at in new.iter().filter(|at| !cells[**at].is_empty()) {
                reject(format!("`{}` is not among the columns of the first rows", block.headings[*at]));
            }
            let value = |((name, holds), place): (&(String, _), &Option<usize>)| {
                let value = self.value(place.map_or("", |at| &cells[at]), *holds);
                value.map_err(|reason| reject(format!("in `{name}`, {reason}"))).unwrap_or_default()
            };
            let values = self.columns.iter().zip(&places).map(value).collect();
            ready.push_back(Ok(TableRow { line: row.line, values }));
        });
        self.ready = ready;
    }
}

impl Iterator for TableReader {
    type Item = Result<Result<TableRow, Reject>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.blocks.next()? {
                Ok(block) => self.read(&block),
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_get_types_and_a_bad_cell_spoils_only_itself() {
        let file = crate::file_with("at;id;t;door\n1/2/2024;007;1,5;on\n13/2/2024;8;warm;off\n14/2/2024;9;2;\n");
        let rows = TableReader::open(file.path(), None).unwrap();
        let types: Vec<_> = rows.columns.iter().map(|(_, holds)| *holds).collect();
        assert_eq!(types, [ColumnType::Time, ColumnType::Text, ColumnType::Number, ColumnType::Flag]);
        let read: Vec<_> = rows.map(|row| row.unwrap().map(|row| (row.line, row.values[2..].to_vec()))).collect();
        assert_eq!(read[0], Ok((2, vec![Value::Number(1.5), Value::Flag(true)])));
        assert!(
            read[1].as_ref().is_err_and(|reject| reject.origin.ends_with(":3") && reject.reason.contains("`warm`"))
        );
        assert_eq!(read[2], Ok((3, vec![Value::Null, Value::Flag(false)])));
    }
}
