//! The table that a sink writes: how it is made, how it grows, and how a record becomes one of its rows.

use std::collections::HashMap;

use flow::excerpt;

use super::cell::{Cell, Class, Named};
use super::database::{Connection, Outcome, Trouble};
use super::sink::{NewFields, SqlSink};
use super::statement::list;
use super::table::{Table, TableName, check_name};

/// A cell for each of the table's columns, if the record has that field.
pub type Cells<'a> = Vec<Option<Cell<'a>>>;

/// Makes a table. Another process may do so at the same moment.
pub fn make_table(
    database: &mut dyn Connection,
    name: &TableName,
    columns: &[(&str, Class)],
    key: &[String],
) -> Outcome<Table> {
    let is_key = |name: &str| key.iter().any(|own| own.eq_ignore_ascii_case(name));
    let mut parts = list(columns, |(name, class)| {
        let rule = if is_key(name) { " NOT NULL" } else { "" };
        format!("{} {}{rule}", database.quote(name), database.type_name(*class, is_key(name)))
    });
    if !key.is_empty() {
        parts += &format!(", PRIMARY KEY ({})", list(key, |name| database.quote(name)));
    }
    // A hypertable is divided by a time, which each of its unique indexes must hold.
    let time = columns.iter().find(|(name, class)| *class == Class::Time && (key.is_empty() || is_key(name)));
    let statement = format!("CREATE TABLE {} ({parts})", database.quote_table(name));
    let made = database.create(&statement, name, time.map(|(name, _)| *name));
    match (database.describe(name)?, made) {
        (Some(table), _) => Ok(table),
        (None, made) => Err(made.err().unwrap_or(Trouble::Away(format!("the table `{}` has vanished", name.own)))),
    }
}

pub struct Target {
    name: TableName,
    /// Nothing, until a record shows what its columns are.
    pub table: Option<Table>,
    /// The positions of the key's columns.
    pub key: Vec<usize>,
    /// The columns of the last record's fields. The next record's are mostly the same.
    recent: Vec<usize>,
    /// Why columns could not be added for this call's fields.
    unwelcome: HashMap<String, String>,
}

impl Target {
    /// Makes the table if the `planned` columns are enough for that.
    pub fn open(
        database: &mut dyn Connection,
        sink: &SqlSink,
        name: &TableName,
        planned: Option<&[(&str, Class)]>,
    ) -> Outcome<Self> {
        let mut target =
            Self { name: name.clone(), table: None, key: Vec::new(), recent: Vec::new(), unwelcome: HashMap::new() };
        match (database.describe(name)?, planned) {
            (Some(table), _) => target.adopt(sink, table)?,
            (None, Some(columns)) => target.adopt(sink, make_table(database, name, columns, &sink.key)?)?,
            (None, None) => {}
        }
        if !database.can_roll_back(name)? {
            let remedy = "so rows could be written twice; convert it to InnoDB";
            return Err(Trouble::Failed(format!("the table `{}` has no transactions, {remedy}", name.own)));
        }
        Ok(target)
    }

    fn adopt(&mut self, sink: &SqlSink, table: Table) -> Outcome<()> {
        self.key = sink.key.iter().map(|name| table.require(name)).collect::<Outcome<_>>()?;
        let is_key = |index: &Vec<usize>| index.len() == self.key.len() && index.iter().all(|at| self.key.contains(at));
        if !self.key.is_empty() && !table.unique.iter().any(is_key) {
            let (name, key) = (&self.name.own, sink.key.join(", "));
            let remedy = format!("add one with CREATE UNIQUE INDEX {name}_key ON {name} ({key})");
            return Err(Trouble::Failed(format!("the table `{name}` has no unique index for `key`; {remedy}")));
        }
        // Rows that are already made rely on the order.
        let is_kept =
            |old: &Table| old.columns.iter().enumerate().all(|(at, own)| table.position(&own.name) == Some(at));
        if !self.table.as_ref().is_none_or(is_kept) {
            return Err(Trouble::Away(format!("the table `{}` has changed", self.name.own)));
        }
        self.table = Some(table);
        Ok(())
    }

    /// Forgets which columns could not be added, since that may have been mended.
    pub fn forgive(&mut self) {
        self.unwelcome.clear();
    }

    fn position(&mut self, field: usize, name: &str) -> Option<usize> {
        let table = self.table.as_ref()?;
        self.recent.resize(self.recent.len().max(field + 1).min(table.columns.len()), 0);
        let Some(recent) = self.recent.get_mut(field) else { return table.position(name) };
        if table.columns[*recent].name != name {
            *recent = table.position(name)?;
        }
        Some(*recent)
    }

    /// The row for a record's fields, which it takes. Columns are added only for a record that has no other fault.
    pub fn row<'a>(
        &mut self,
        database: &mut dyn Connection,
        sink: &SqlSink,
        fields: &mut Vec<Named<'a>>,
    ) -> Outcome<Cells<'a>> {
        let (mut row, mut new) = (Vec::new(), Vec::new());
        for (field, Named { name, cell, class }) in fields.drain(..).enumerate() {
            if let Some(at) = self.position(field, &name) {
                self.place(&mut row, at, cell)?;
            } else if self.table.is_none() || sink.new_fields != NewFields::Ignore {
                // Null does not show what a column holds.
                let Some(class) = sink.declared(&name).or(class).or(cell.class()) else { continue };
                let cell = cell.convert(class).map_err(|why| Trouble::Refused(format!("in `{name}`, {why}")))?;
                new.push((name, class, cell));
            }
        }
        for (part, name) in sink.key.iter().enumerate() {
            let stored = self.key.get(part).and_then(|at| row.get(*at)?.as_ref());
            let cell = stored.or_else(|| new.iter().find(|own| own.0.eq_ignore_ascii_case(name)).map(|own| &own.2));
            if cell.is_none_or(|cell| *cell == Cell::Null) {
                return Err(Trouble::Refused(format!("it has no `{name}`, which is part of the key")));
            }
        }
        if !new.is_empty() {
            self.grow(database, sink, &new.iter().map(|(name, class, _)| (name.as_ref(), *class)).collect::<Vec<_>>())?;
        }
        for (name, _, cell) in new {
            let at = self.position(0, &name).ok_or(Trouble::Refused(format!("the table has no column `{name}`")))?;
            self.place(&mut row, at, cell)?;
        }
        if row.is_empty() { Err(Trouble::Refused("it has no field to write".into())) } else { Ok(row) }
    }

    fn place<'a>(&self, row: &mut Cells<'a>, at: usize, cell: Cell<'a>) -> Outcome<()> {
        let columns = self.table.as_ref().map_or(&[][..], |table| &table.columns);
        if row.len() < columns.len() {
            row.resize(columns.len(), None);
        }
        let refusal = |why| Trouble::Refused(format!("in `{}`, {why}", columns[at].name));
        match row[at].replace(cell.convert(columns[at].class).map_err(refusal)?) {
            None => Ok(()),
            Some(_) => Err(Trouble::Refused(format!("two of its fields name the column `{}`", columns[at].name))),
        }
    }

    /// Makes the table, or adds columns to it.
    fn grow(&mut self, database: &mut dyn Connection, sink: &SqlSink, new: &[(&str, Class)]) -> Outcome<()> {
        let count = self.table.as_ref().map_or(0, |table| table.columns.len());
        let lacks = |name: &str| format!("the table has no column `{}`", excerpt(name, 70));
        if count > 0 && sink.new_fields == NewFields::Reject {
            return Err(Trouble::Refused(lacks(new[0].0)));
        }
        if count + new.len() > sink.max_columns {
            let limit = format!("may not have more than {}; see `max_columns`", sink.max_columns);
            return Err(Trouble::Refused(format!("{}, and {limit}", lacks(new[0].0))));
        }
        for (at, (name, _)) in new.iter().enumerate() {
            check_name(name).map_err(Trouble::Refused)?;
            if database.is_reserved(name) {
                return Err(Trouble::Refused(format!("the database keeps the name `{name}` for itself")));
            }
            if new[..at].iter().any(|(earlier, _)| earlier.to_lowercase() == name.to_lowercase()) {
                return Err(Trouble::Refused(format!("two of its fields name the column `{name}`")));
            }
        }
        if self.table.is_none() {
            let spelled =
                |name| sink.key.iter().find(|own| own.eq_ignore_ascii_case(name)).map_or(name, String::as_str);
            let columns: Vec<_> = new.iter().map(|(name, class)| (spelled(name), *class)).collect();
            self.adopt(sink, make_table(database, &self.name, &columns, &sink.key)?)?;
        }
        new.iter().try_for_each(|(name, class)| self.add(database, sink, name, *class))
    }

    fn add(&mut self, database: &mut dyn Connection, sink: &SqlSink, name: &str, class: Class) -> Outcome<()> {
        if self.position(0, name).is_some() {
            return Ok(());
        }
        if let Some(reason) = self.unwelcome.get(name) {
            return Err(Trouble::Refused(reason.clone()));
        }
        let (table, column) = (database.quote_table(&self.name), database.quote(name));
        let added =
            database.run(&format!("ALTER TABLE {table} ADD COLUMN {column} {}", database.type_name(class, false)));
        self.adopt(sink, database.existing(&self.name, true)?)?;
        match added {
            // Another process may have been faster.
            _ if self.position(0, name).is_some() => Ok(()),
            Err(Trouble::Refused(cause) | Trouble::Failed(cause)) => {
                let reason = format!("the column `{name}` cannot be added: {cause}");
                Err(Trouble::Refused(self.unwelcome.entry(name.into()).or_insert(reason).clone()))
            }
            other => other,
        }
    }
}
