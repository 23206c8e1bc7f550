//! A connection, whatever its kind of database.

use std::time::Duration;

use flow::Error;
use tokio::runtime::Runtime;

use super::address::Address;
use super::cell::{Cell, Class};
use super::statement::{Insert, list};
use super::table::{Column, Table, TableName};

/// How long a server may take to let a client in.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How many statements a connection keeps prepared.
pub const PREPARED: usize = 128;

#[derive(Debug)]
pub enum Trouble {
    /// The database does not take these values.
    Refused(String),
    /// Trying again may help.
    Away(String),
    Failed(String),
}

pub type Outcome<T> = Result<T, Trouble>;
pub type Row = Vec<Cell<'static>>;

/// Makes a connection, and the runtime in which it lives.
pub fn connect_in_time<T>(limit: Option<Duration>, connect: impl Future<Output = Outcome<T>>) -> Outcome<(Runtime, T)> {
    let runtime = crate::runtime().map_err(|cause| Trouble::Failed(cause.to_string()))?;
    let connected = runtime.block_on(async { tokio::time::timeout(limit.unwrap_or(PATIENCE), connect).await });
    Ok((runtime, connected.map_err(|_| Trouble::Away("it does not answer".into()))??))
}

/// A connection, and what is peculiar to its kind of database.
pub trait Connection: Send {
    /// Runs a statement without parameters.
    fn run(&mut self, statement: &str) -> Outcome<()>;

    fn query(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<Vec<Row>>;

    /// Gives the number of rows that the statement has matched.
    fn change(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<u64>;

    /// After a refusal, some of the rows may have been written.
    fn insert(&mut self, insert: &Insert) -> Outcome<()>;

    /// None, if there is no such table.
    fn columns(&mut self, table: &TableName) -> Outcome<Vec<Column>>;

    /// The names of an index and of a column, for all columns of the unique indexes, with the primary key first.
    fn unique(&mut self, table: &TableName) -> Outcome<Vec<Row>>;

    fn type_name(&self, class: Class, is_key: bool) -> String;

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn quote_table(&self, table: &TableName) -> String {
        table.schema.iter().chain([&table.own]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// Stands for the parameter with this number, from 1 on, which is a value for a column of this class and type.
    fn parameter(&self, _number: usize, _class: Class, _declared: &str) -> String {
        "?".into()
    }

    /// What to select for a column.
    fn selected(&self, column: &Column) -> String {
        self.quote(&column.name)
    }

    /// What to compare, for a column or a parameter of this class that a user has written.
    fn comparable(&self, term: String, _class: Class) -> String {
        term
    }

    /// The end of an insert by which a row with the same key takes the `others`.
    fn upsert(&self, key: &[String], others: &[String]) -> String {
        let updates = list(others, |name| format!("{name} = excluded.{name}"));
        let action = if others.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {updates}") };
        format!("ON CONFLICT ({}) DO {action}", key.join(", "))
    }

    /// Starts a transaction that writes. In a `careful` one, each statement is checked at once.
    fn begin(&mut self, _is_careful: bool) -> Outcome<()> {
        self.run("BEGIN")
    }

    /// Whether the database keeps this name for a column of its own.
    fn is_reserved(&self, _name: &str) -> bool {
        false
    }

    /// Runs the statement that makes a table, whose rows all have a value for the column `time`.
    fn create(&mut self, statement: &str, _table: &TableName, _time: Option<&str>) -> Outcome<()> {
        self.run(statement)
    }

    /// Whether a table forgets the rows of a transaction that is rolled back.
    fn can_roll_back(&mut self, _table: &TableName) -> Outcome<bool> {
        Ok(true)
    }

    /// The open transactions that write to a table, unless [`waiting`](Self::waiting) deals with them.
    fn writers(&mut self, _table: &Table) -> Outcome<Vec<Row>> {
        Ok(Vec::new())
    }

    /// The end of a query by which it waits for rows that are not committed yet.
    fn waiting(&self) -> &'static str {
        ""
    }
}

impl dyn Connection + '_ {
    pub fn describe(&mut self, name: &TableName) -> Outcome<Option<Table>> {
        let columns = self.columns(name)?;
        if columns.is_empty() {
            return Ok(None);
        }
        let mut table = Table { name: name.clone(), quoted: self.quote_table(name), columns, unique: Vec::new() };
        // An index on an expression has a part that is no column.
        let index = |parts: &[Row]| parts.iter().map(|part| table.position(&part[1].to_string())).collect();
        table.unique = self.unique(name)?.chunk_by(|one, other| one[0] == other[0]).filter_map(index).collect();
        Ok(Some(table))
    }

    /// A table that is to be read. One that is `awaited` may still be made.
    pub fn existing(&mut self, name: &TableName, is_awaited: bool) -> Outcome<Table> {
        let missing = format!("there is no table `{}`", name.own);
        self.describe(name)?.ok_or(if is_awaited { Trouble::Away(missing) } else { Trouble::Failed(missing) })
    }
}

/// A database that is connected when it is needed, together with what has been learned on that connection.
pub struct Database<T> {
    address: Address,
    is_writer: bool,
    session: Option<(Box<dyn Connection>, T)>,
}

impl<T> Database<T> {
    pub fn new(address: Address, is_writer: bool) -> Self {
        Self { address, is_writer, session: None }
    }

    /// Does some work, after `prepare` on a new connection. Any trouble closes that, and so ends its transaction.
    pub fn with<R>(
        &mut self,
        prepare: impl FnOnce(&mut dyn Connection) -> Outcome<T>,
        work: impl FnOnce(&mut dyn Connection, &mut T) -> Outcome<R>,
    ) -> Result<R, Error> {
        let mut is_prepared = false;
        let attempt = || {
            let (mut connection, mut learned) = match self.session.take() {
                Some(session) => session,
                None => {
                    let mut connection = self.address.connect(self.is_writer)?;
                    let learned = prepare(connection.as_mut())?;
                    (connection, learned)
                }
            };
            is_prepared = true;
            let done = work(connection.as_mut(), &mut learned)?;
            self.session = Some((connection, learned));
            Ok(done)
        };
        attempt().map_err(|trouble| match trouble {
            Trouble::Away(cause) => Error::unavailable(format!("{}: {cause}", self.address)),
            Trouble::Refused(cause) | Trouble::Failed(cause) => {
                (if is_prepared { Error::Failed } else { Error::Refused })(format!("{}: {cause}", self.address))
            }
        })
    }
}
