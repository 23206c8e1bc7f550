//! What a database says about a table.

use flow::plan::Fault;
use flow::{Fields, excerpt};

use super::cell::{Cell, Class};
use super::database::{Outcome, Trouble};

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub class: Class,
    /// The database's name for the type.
    pub declared: String,
    /// Whether leaving it out differs from writing null.
    pub has_default: bool,
    pub is_required: bool,
}

/// `TABLE` or `SCHEMA.TABLE`.
#[derive(Clone, Debug)]
pub struct TableName {
    pub schema: Option<String>,
    pub own: String,
}

impl TableName {
    pub fn read(text: &str) -> Result<Self, Fault> {
        let (schema, own) = text.split_once('.').map_or((None, text), |(schema, own)| (Some(schema), own));
        schema.into_iter().chain([own]).try_for_each(check_name).map_err(|reason| Fault::at(&["table"], reason))?;
        Ok(Self { schema: schema.map(Into::into), own: own.into() })
    }
}

/// Whether every database keeps a name as it is. PostgreSQL would cut a longer one short.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |letter: char| !letter.is_control() && letter <= '\u{FFFF}';
    if (1..=63).contains(&name.len()) && name.chars().all(is_plain) && !name.ends_with(' ') {
        return Ok(());
    }
    let rule = "1 to 63 bytes, no control characters or emoji, and no space at its end";
    Err(format!("{:?} cannot be a name in a database, which has {rule}", excerpt(name, 70)))
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: TableName,
    /// As it stands in a statement.
    pub quoted: String,
    pub columns: Vec<Column>,
    /// The columns of each unique index, with the primary key first.
    pub unique: Vec<Vec<usize>>,
}

impl Table {
    /// Capitals matter only where they tell two columns apart.
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
    }

    /// The position of a column that the settings name.
    pub fn require(&self, name: &str) -> Outcome<usize> {
        self.position(name).ok_or_else(|| {
            let known: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
            Trouble::Failed(format!("the table `{}` has no column `{name}`, only {}", self.name.own, known.join(", ")))
        })
    }

    /// The positions of these columns, or else of all.
    pub fn chosen(&self, names: &[String]) -> Outcome<Vec<usize>> {
        match names {
            [] => Ok((0..self.columns.len()).collect()),
            _ => names.iter().map(|name| self.require(name)).collect(),
        }
    }

    /// A row that starts with these columns, by name.
    pub fn fields(&self, columns: &[usize], row: &[Cell]) -> Fields {
        let columns = columns.iter().map(|at| &self.columns[*at]);
        columns.zip(row).map(|(column, cell)| (column.name.clone(), cell.to_json(column.class))).collect()
    }
}
