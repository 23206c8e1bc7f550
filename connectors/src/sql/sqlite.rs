//! The dialect of SQLite.

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::cell::{Cell, Class, civil};
use super::database::{Connection, Outcome, PREPARED, Row, Trouble};
use super::statement::{Insert, list};
use super::table::{Column, TableName};

/// How long another program may hold the file before the user is told.
const LOCKED: Duration = Duration::from_secs(2);
/// How long commits gather in the log before they are copied into the file.
const GATHERING: Duration = Duration::from_millis(100);

impl From<rusqlite::Error> for Trouble {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match error.sqlite_error_code() {
            Some(ConstraintViolation | TypeMismatch | TooBig) => Self::Refused(error.to_string()),
            Some(DatabaseBusy | DatabaseLocked | DiskFull) => Self::Away(error.to_string()),
            _ if error.to_string().contains("into generated column") => Self::Refused(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Flag(flag) => ValueRef::Integer((*flag).into()),
            Self::Integer(integer) => ValueRef::Integer(*integer),
            Self::Number(number) => ValueRef::Real(*number),
            Self::Text(text) | Self::Json(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
            Self::Time(time) => return civil(*time).to_sql(place),
        };
        value.to_sql(place)
    }
}

fn cell(value: ValueRef) -> Cell<'static> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(integer) => Cell::Integer(integer),
        ValueRef::Real(number) => Cell::Number(number),
        ValueRef::Text(text) => Cell::text_or_bytes(text.into()),
        ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec().into()),
    }
}

/// A writer also has the way to its [`copier`].
pub struct Sqlite(rusqlite::Connection, Option<SyncSender<()>>);

/// Copies the log into the file soon after each call, in a thread of its own. The commit that fills the log would
/// otherwise copy all of it, and hold up the rows behind it for tens of milliseconds.
fn copier(connection: rusqlite::Connection) -> SyncSender<()> {
    let (call, calls) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        for () in calls {
            std::thread::sleep(GATHERING);
            // If this fails, the writer does it in its time.
            let _ = connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
        }
    });
    call
}

impl Sqlite {
    pub fn open(path: &Path, is_writer: bool) -> Outcome<Self> {
        let (is_new, mut flags) = (!path.exists(), OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX);
        if is_new && !is_writer {
            return Err(Trouble::Away("it does not exist".into()));
        }
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, is_writer);
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(LOCKED)?;
        connection.set_prepared_statement_cache_capacity(PREPARED);
        connection.pragma_update(None, "synchronous", "full")?;
        // Each copy from the log into the file holds a commit up, and its syncs cost more than its pages.
        connection.pragma_update(None, "wal_autocheckpoint", 4000)?;
        // Readers then do not stop the writer. The mode stays with the file, so that of an existing one is kept.
        if is_new {
            connection.pragma_update(None, "journal_mode", "wal")?;
        }
        let second = is_writer.then(|| rusqlite::Connection::open_with_flags(path, flags)).transpose()?;
        Ok(Self(connection, second.map(copier)))
    }
}

impl Connection for Sqlite {
    fn run(&mut self, statement: &str) -> Outcome<()> {
        Ok(self.0.execute_batch(statement)?)
    }

    fn query(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<Vec<Row>> {
        let mut statement = self.0.prepare_cached(statement)?;
        let count = statement.column_count();
        let read = |row: &rusqlite::Row| (0..count).map(|at| row.get_ref(at).map(cell)).collect();
        Ok(statement.query_map(params_from_iter(parameters), read)?.collect::<Result<_, _>>()?)
    }

    fn change(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<u64> {
        Ok(self.0.prepare_cached(statement)?.execute(params_from_iter(parameters))? as u64)
    }

    fn insert(&mut self, insert: &Insert) -> Outcome<()> {
        let statement = insert.statement(self, &format!("VALUES ({})", list(&insert.columns, |_| "?".into())));
        // A table's own rule for conflicts could drop a row without a word, or end the transaction.
        let mut statement = self.0.prepare_cached(&statement.replacen("INSERT", "INSERT OR ABORT", 1))?;
        Ok(insert.rows.iter().try_for_each(|row| statement.execute(params_from_iter(insert.cells(row))).map(drop))?)
    }

    fn columns(&mut self, table: &TableName) -> Outcome<Vec<Column>> {
        let statement = "SELECT name, lower(type), dflt_value IS NOT NULL OR hidden > 1, `notnull` OR pk > 0 \
             FROM pragma_table_xinfo(?) WHERE hidden <> 1";
        let column = |row: &Row| {
            let declared = row[1].to_string();
            let words = [
                ("bool", Class::Flag),
                ("json", Class::Json),
                ("datetime", Class::Time),
                ("timestamp", Class::Time),
                ("int", Class::Integer),
                ("char", Class::Text),
                ("clob", Class::Text),
                ("text", Class::Text),
                ("blob", Class::Bytes),
                ("real", Class::Number),
                ("floa", Class::Number),
                ("doub", Class::Number),
            ];
            let class = words.iter().find(|(word, _)| declared.contains(word)).map_or(Class::Any, |(_, class)| *class);
            Column {
                name: row[0].to_string(),
                class,
                declared,
                has_default: row[2].is_true(),
                is_required: row[3].is_true(),
            }
        };
        Ok(self.query(statement, &[table.own.as_str().into()])?.iter().map(column).collect())
    }

    fn unique(&mut self, table: &TableName) -> Outcome<Vec<Row>> {
        let statement = "SELECT '', name, pk FROM pragma_table_info(?1) WHERE pk > 0 UNION ALL \
             SELECT own.name, part.name, part.seqno FROM pragma_index_list(?1) own, pragma_index_info(own.name) part \
             WHERE own.`unique` AND NOT own.partial ORDER BY 1, 3";
        self.query(statement, &[table.own.as_str().into()])
    }

    fn type_name(&self, class: Class, _: bool) -> String {
        match class {
            Class::Flag => "boolean",
            // A key of the type `integer` would fill itself in.
            Class::Integer => "bigint",
            Class::Number => "real",
            Class::Time => "timestamp",
            Class::Bytes => "blob",
            // Without the second word, what looks like a number would become one.
            Class::Json => "json text",
            _ => "text",
        }
        .into()
    }

    fn comparable(&self, term: String, class: Class) -> String {
        // Times are stored as any of several kinds of text, or as numbers.
        if class == Class::Time { format!("julianday({term}, 'auto')") } else { term }
    }

    fn begin(&mut self, _: bool) -> Outcome<()> {
        self.1.iter().for_each(|copier| _ = copier.try_send(()));
        self.run("BEGIN IMMEDIATE")
    }
}
