//! What all databases have in common. Names reach a statement only quoted, and values only as parameters.

use std::time::Duration;

use flow::plan::Fault;
use flow::{Error, Fields, excerpt};
use tokio::runtime::Runtime;

use super::address::Address;
use super::cell::{Cell, Class};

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
        let attempt = || {
            let (mut connection, mut learned) = match self.session.take() {
                Some(session) => session,
                None => {
                    let mut connection = self.address.connect(self.is_writer)?;
                    let learned = prepare(connection.as_mut())?;
                    (connection, learned)
                }
            };
            let done = work(connection.as_mut(), &mut learned)?;
            self.session = Some((connection, learned));
            Ok(done)
        };
        attempt().map_err(|trouble| match trouble {
            Trouble::Away(cause) => Error::unavailable(format!("{}: {cause}", self.address)),
            Trouble::Refused(cause) | Trouble::Failed(cause) => Error::failed(format!("{}: {cause}", self.address)),
        })
    }
}
