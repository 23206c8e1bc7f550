//! The statements that write and read rows. Names reach one only quoted, and values only as parameters.

use super::cell::{Cell, Class};
use super::database::{Connection, Outcome, Row};
use super::table::{Column, Table};

/// Rows to write. Each has a cell for each of the table's columns that its record names.
pub struct Insert<'a> {
    pub table: &'a Table,
    pub columns: Vec<usize>,
    pub rows: Vec<&'a [Option<Cell<'a>>]>,
    /// The columns by which a row replaces another. Without any, a second such row is refused.
    pub key: &'a [usize],
}

impl<'a> Insert<'a> {
    pub fn cell(row: &'a [Option<Cell<'a>>], column: usize) -> &'a Cell<'a> {
        row.get(column).and_then(Option::as_ref).unwrap_or(&Cell::Null)
    }

    pub fn cells(&self, row: &'a [Option<Cell<'a>>]) -> impl Iterator<Item = &'a Cell<'a>> {
        self.columns.iter().map(move |at| Self::cell(row, *at))
    }

    /// The table and its columns.
    pub fn target(&self, dialect: &dyn Connection) -> String {
        let names = list(&self.columns, |at| dialect.quote(&self.table.columns[*at].name));
        format!("{} ({names})", self.table.quoted)
    }

    /// The statement, around whatever gives the rows.
    pub fn statement(&self, dialect: &dyn Connection, rows: &str) -> String {
        let quoted = |at: &usize| dialect.quote(&self.table.columns[*at].name);
        let key: Vec<_> = self.key.iter().map(quoted).collect();
        let others: Vec<_> = self.columns.iter().filter(|at| !self.key.contains(at)).map(quoted).collect();
        let ending = if key.is_empty() { String::new() } else { dialect.upsert(&key, &others) };
        format!("INSERT INTO {} {rows} {ending}", self.target(dialect))
    }
}

pub fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

/// Compares columns with values, both in order.
#[derive(Clone)]
pub struct Condition {
    pub columns: Vec<usize>,
    pub operator: &'static str,
    pub values: Row,
    /// Whether the values come from outside, and not from the table.
    pub is_written: bool,
}

impl Condition {
    /// With values that were read from these columns.
    pub fn stored(columns: &[usize], operator: &'static str, values: &[Cell<'static>]) -> Self {
        Self { columns: columns.into(), operator, values: values.into(), is_written: false }
    }

    /// With a value from the settings or from a record.
    pub fn written(table: &Table, at: usize, operator: &'static str, value: Cell<'static>) -> Result<Self, String> {
        let Column { name, class, .. } = &table.columns[at];
        let value = value.convert(*class).map_err(|why| format!("for `{name}`, {why}"))?;
        Ok(Self { columns: vec![at], operator, values: vec![value], is_written: true })
    }
}

/// A question about one table. Columns are given by their positions in it.
pub struct Select<'a> {
    pub table: &'a Table,
    pub columns: &'a [usize],
    pub conditions: Vec<Condition>,
    pub order: &'a [usize],
    pub is_descending: bool,
    pub limit: usize,
    pub offset: usize,
    /// Whether it waits for rows that are not committed yet, where the database can.
    pub waits: bool,
}

impl<'a> Select<'a> {
    pub fn new(table: &'a Table, columns: &'a [usize], conditions: Vec<Condition>, limit: usize) -> Self {
        Self { table, columns, conditions, order: &[], is_descending: false, limit, offset: 0, waits: false }
    }
}

impl dyn Connection + '_ {
    pub fn select(&mut self, select: &Select) -> Outcome<Vec<Row>> {
        let Select { table, limit, offset, .. } = select;
        let name = |at: &usize| format!("{}.{}", table.quoted, self.quote(&table.columns[*at].name));
        let mut parameters = Vec::new();
        let mut conditions = vec!["1 = 1".to_owned()];
        for Condition { columns, operator, values, is_written } in &select.conditions {
            let term =
                |text, at: &usize| if *is_written { self.comparable(text, table.columns[*at].class) } else { text };
            let right = list(columns.iter().zip(values), |(at, value)| {
                let Column { class, declared, .. } = &table.columns[*at];
                parameters.push(value.clone());
                term(self.parameter(parameters.len(), *class, declared), at)
            });
            let left = list(columns, |at| term(name(at), at));
            conditions.push(if values.is_empty() {
                format!("{left} {operator}")
            } else {
                format!("({left}) {operator} ({right})")
            });
        }
        let columns = list(select.columns, |at| self.selected(&table.columns[*at]));
        let mut statement = format!("SELECT {columns} FROM {} WHERE {}", table.quoted, conditions.join(" AND "));
        if !select.order.is_empty() {
            // Not all types have an order, but their text does.
            let order = list(select.order, |at| match &table.columns[*at] {
                column if column.class == Class::Json => self.selected(column),
                _ => name(at) + if select.is_descending { " DESC" } else { "" },
            });
            statement += &format!(" ORDER BY {order}");
        }
        let waiting = if select.waits { self.waiting() } else { "" };
        self.query(&format!("{statement} LIMIT {limit} OFFSET {offset} {waiting}"), &parameters)
    }
}
