//! The dialect of PostgreSQL, and of TimescaleDB.

use std::collections::HashMap;
use std::error::Error as _;
use std::path::Path;
use std::{fmt, io};

use bytes::{BufMut, Bytes, BytesMut};
use flow::Time;
use futures_util::SinkExt;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::cell::{Cell, Class};
use super::database::{Connection, Outcome, PATIENCE, PREPARED, Row, Trouble, connect_in_time};
use super::statement::{Insert, list};
use super::table::{Column, Table, TableName};
use super::tls::{Mode, Tls};

/// It counts time from the year 2000.
const EPOCH: i64 = 946_684_800_000_000;
/// `COPY` costs a further round trip, which fewer rows do not repay.
const FEWEST_COPIED: usize = 64;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// The server starts on one piece while the next is made.
const PIECE: usize = 64 << 10;

type Unreadable = Box<dyn std::error::Error + Sync + Send>;

#[derive(Clone)]
pub struct Server {
    config: Config,
    tls: Tls,
}

/// The library's errors say what went wrong only in their sources.
fn explain(error: &tokio_postgres::Error) -> String {
    error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"))
}

impl From<tokio_postgres::Error> for Trouble {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            // A certificate that is not trusted counts as invalid data.
            let kind = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
            let is_away = kind.is_some_and(|kind| kind != io::ErrorKind::InvalidData) || error.is_closed();
            return if is_away { Self::Away(explain(&error)) } else { Self::Failed(explain(&error)) };
        };
        let (code, message) = (answer.code().code(), answer.message().to_owned());
        match &code[..2] {
            "21" | "22" | "23" | "27" | "44" | "54" | "P0" => Self::Refused(message),
            // A value for a column that the database fills in.
            _ if code == "428C9" => Self::Refused(message),
            // Row-level security shares its code with a missing privilege.
            _ if answer.routine() == Some("ExecWithCheckOptions") => Self::Refused(message),
            "08" | "25" | "40" | "53" | "57" | "58" => Self::Away(message),
            _ if code == "55P03" => Self::Away(message),
            "28" => Self::Failed(format!("{message}; check the user and password in `url`")),
            _ => Self::Failed(message),
        }
    }
}

impl Server {
    pub fn read(url: &str, folder: &Path) -> Result<Self, String> {
        let (tls, rest) = Tls::take(url, folder)?;
        let mut config: Config = rest.parse().map_err(|error| explain(&error))?;
        if config.get_hosts().is_empty() {
            return Err("it needs a host, as in postgres://USER:PASSWORD@HOST/DATABASE".into());
        }
        config.ssl_mode(match tls.mode {
            Mode::Never => SslMode::Disable,
            Mode::IfOffered => SslMode::Prefer,
            _ => SslMode::Require,
        });
        if config.get_application_name().is_none() {
            config.application_name("mlflow-iot");
        }
        // A server that vanishes without a word is otherwise waited for during hours.
        config.keepalives_idle(config.get_keepalives_idle().min(PATIENCE)).keepalives_interval(PATIENCE);
        config.keepalives_retries(config.get_keepalives_retries().unwrap_or(3));
        config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(30 * PATIENCE));
        Ok(Self { config, tls })
    }

    pub fn connect(&self) -> Outcome<Postgres> {
        let tls = MakeRustlsConnect::new(self.tls.config().map_err(Trouble::Failed)?);
        let (runtime, client) = connect_in_time(self.config.get_connect_timeout().copied(), async {
            let (client, connection) = self.config.connect(tls).await?;
            tokio::spawn(connection);
            client.batch_execute("SET TIME ZONE 'UTC'").await?;
            Ok(client)
        })?;
        Ok(Postgres { client, runtime, prepared: HashMap::new(), takes_copy: HashMap::new() })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.config.get_ports().first().unwrap_or(&5432);
        match &self.config.get_hosts()[0] {
            Host::Tcp(host) => write!(f, "PostgreSQL at {host}:{port}"),
            Host::Unix(folder) => write!(f, "PostgreSQL at {}:{port}", folder.display()),
        }
    }
}

/// The type in which values of a class travel.
fn carrier(class: Class) -> &'static str {
    match class {
        Class::Flag => "boolean",
        Class::Integer => "bigint",
        Class::Number | Class::Single => "double precision",
        Class::Time => "timestamp with time zone",
        Class::Bytes => "bytea",
        _ => "text",
    }
}

/// A value that has travelled, for a column. A cast would cut a text short, so the insert converts what it can.
fn arrived(term: &str, class: Class, declared: &str) -> String {
    match class {
        Class::Json if declared.ends_with("[]") => format!(
            "CASE WHEN {term} IS NOT NULL THEN ARRAY(SELECT json_array_elements_text({term}::json))::{declared} END"
        ),
        Class::Json | Class::Decimal | Class::Single | Class::Other => format!("{term}::{declared}"),
        _ => term.into(),
    }
}

/// Writes a value in the binary form of its carrier.
fn put(cell: &Cell, to: &mut BytesMut) {
    match cell {
        Cell::Null => {}
        Cell::Flag(flag) => to.put_u8((*flag).into()),
        Cell::Integer(integer) => to.put_i64(*integer),
        Cell::Number(number) => to.put_f64(*number),
        Cell::Text(text) | Cell::Json(text) => to.put_slice(text.as_bytes()),
        Cell::Bytes(bytes) => to.put_slice(bytes),
        Cell::Time(time) if [Time::START, Time::END].contains(time) => to.put_i64(time.0),
        Cell::Time(time) => to.put_i64(time.0 - EPOCH),
    }
}

/// Writes a value after its length, as arrays and `COPY` both hold it.
fn put_measured(cell: &Cell, prefix: &[u8], to: &mut BytesMut) {
    to.put_i32(-1);
    let start = to.len();
    if *cell != Cell::Null {
        to.put_slice(prefix);
        put(cell, to);
        let length = (to.len() - start) as i32;
        to[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, _: &Type, to: &mut BytesMut) -> Result<IsNull, Unreadable> {
        put(self, to);
        Ok(if *self == Self::Null { IsNull::Yes } else { IsNull::No })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Cell<'static> {
    fn from_sql(holds: &Type, raw: &[u8]) -> Result<Self, Unreadable> {
        Ok(match *holds {
            Type::BOOL => Self::Flag(bool::from_sql(holds, raw)?),
            Type::INT8 => Self::Integer(i64::from_sql(holds, raw)?),
            Type::FLOAT8 => Self::Number(f64::from_sql(holds, raw)?),
            Type::TIMESTAMPTZ => Self::Time(Time(match i64::from_sql(holds, raw)? {
                i64::MIN => i64::MIN,
                micros => micros.saturating_add(EPOCH),
            })),
            Type::BYTEA => Self::Bytes(raw.to_vec().into()),
            _ => Self::text_or_bytes(raw.into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Unreadable> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// One column of many rows.
#[derive(Debug)]
struct Array<'a>(&'a [&'a [Option<Cell<'a>>]], usize);

impl ToSql for Array<'_> {
    fn to_sql(&self, holds: &Type, to: &mut BytesMut) -> Result<IsNull, Unreadable> {
        let Kind::Array(element) = holds.kind() else { return Err("an array was expected".into()) };
        // One dimension, perhaps nulls, the type, the length and the first index.
        [1, 1, element.oid(), self.0.len() as u32, 1].into_iter().for_each(|word| to.put_u32(word));
        self.0.iter().for_each(|row| put_measured(Insert::cell(row, self.1), &[], to));
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn bound<T: ToSql + Sync>(parameters: &[T]) -> Vec<&(dyn ToSql + Sync)> {
    parameters.iter().map(|parameter| parameter as _).collect()
}

pub struct Postgres {
    client: Client,
    runtime: Runtime,
    prepared: HashMap<String, Statement>,
    /// By table. Views, rules and row security work only with inserts.
    takes_copy: HashMap<String, bool>,
}

impl Postgres {
    fn prepare(&mut self, text: &str) -> Outcome<Statement> {
        if let Some(statement) = self.prepared.get(text) {
            return Ok(statement.clone());
        }
        if self.prepared.len() >= PREPARED {
            self.prepared.clear();
        }
        let statement = self.runtime.block_on(self.client.prepare(text))?;
        self.prepared.insert(text.into(), statement.clone());
        Ok(statement)
    }

    fn about(&mut self, statement: &str, table: &TableName) -> Outcome<Vec<Row>> {
        self.query(statement, &[self.quote_table(table).as_str().into()])
    }

    fn can_copy(&mut self, Insert { table, columns, rows, key }: &Insert) -> Outcome<bool> {
        let is_carried = |at: &usize| match &table.columns[*at] {
            Column { class, declared, .. } if declared == carrier(*class) => true,
            Column { declared, .. } => ["character varying", "json", "jsonb"].contains(&declared.as_str()),
        };
        if rows.len() < FEWEST_COPIED || !key.is_empty() || !columns.iter().all(is_carried) {
            return Ok(false);
        }
        if !self.takes_copy.contains_key(&table.quoted) {
            let is_plain = "SELECT true FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p') \
                 AND NOT relhasrules AND NOT relrowsecurity \
                 AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = oid \
                 AND (attidentity = 'a' OR attgenerated <> ''))";
            let is_plain = !self.about(is_plain, &table.name)?.is_empty();
            self.takes_copy.insert(table.quoted.clone(), is_plain);
        }
        Ok(self.takes_copy[&table.quoted])
    }

    fn copy(&mut self, insert: &Insert) -> Outcome<()> {
        let statement = self.prepare(&format!("COPY {} FROM STDIN (FORMAT binary)", insert.target(self)))?;
        // The binary form of jsonb is its version, and then its text.
        let prefix = |at: &usize| if insert.table.columns[*at].declared == "jsonb" { &[1][..] } else { &[] };
        let prefixes: Vec<_> = insert.columns.iter().map(prefix).collect();
        self.runtime.block_on(async {
            let mut sink = std::pin::pin!(self.client.copy_in::<_, Bytes>(&statement).await?);
            let mut piece = BytesMut::from(COPY_HEADER);
            for row in &insert.rows {
                piece.put_i16(prefixes.len() as i16);
                insert.cells(row).zip(&prefixes).for_each(|(cell, prefix)| put_measured(cell, prefix, &mut piece));
                if piece.len() >= PIECE {
                    sink.send(piece.split().freeze()).await?;
                }
            }
            piece.put_i16(-1);
            sink.send(piece.freeze()).await?;
            Ok(sink.finish().await.map(drop)?)
        })
    }
}

impl Connection for Postgres {
    fn run(&mut self, statement: &str) -> Outcome<()> {
        Ok(self.runtime.block_on(self.client.batch_execute(statement))?)
    }

    fn query(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<Vec<Row>> {
        let statement = self.prepare(statement)?;
        let rows = self.runtime.block_on(self.client.query(&statement, &bound(parameters)))?;
        rows.iter().map(|row| (0..row.len()).map(|at| Ok(row.try_get(at)?)).collect()).collect()
    }

    fn change(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<u64> {
        let statement = self.prepare(statement)?;
        Ok(self.runtime.block_on(self.client.execute(&statement, &bound(parameters)))?)
    }

    fn insert(&mut self, insert: &Insert) -> Outcome<()> {
        if self.can_copy(insert)? {
            return self.copy(insert);
        }
        let columns = || (1..).zip(insert.columns.iter().map(|at| &insert.table.columns[*at]));
        let values = list(columns(), |(at, own)| arrived(&format!("c{at}"), own.class, &own.declared));
        let arrays = list(columns(), |(at, own)| format!("unnest(${at}::{}[]) AS c{at}", carrier(own.class)));
        let statement =
            self.prepare(&insert.statement(self, &format!("SELECT {values} FROM (SELECT {arrays}) AS given")))?;
        let arrays: Vec<_> = insert.columns.iter().map(|at| Array(&insert.rows, *at)).collect();
        Ok(self.runtime.block_on(self.client.execute(&statement, &bound(&arrays))).map(drop)?)
    }

    fn columns(&mut self, table: &TableName) -> Outcome<Vec<Column>> {
        let statement = "SELECT attname::text, format_type(atttypid, -1), \
             format_type(coalesce(nullif(typbasetype, 0), atttypid), -1), typcategory::text, \
             atthasdef OR attidentity <> '' OR typdefault IS NOT NULL, attnotnull \
             FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
             WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        let column = |row: &Row| Column {
            name: row[0].to_string(),
            declared: row[1].to_string(),
            class: match (row[2].to_string().as_str(), row[3].to_string().as_str()) {
                ("boolean", _) => Class::Flag,
                ("smallint" | "integer" | "bigint", _) => Class::Integer,
                ("double precision", _) => Class::Number,
                ("real", _) => Class::Single,
                ("numeric", _) => Class::Decimal,
                ("timestamp with time zone" | "timestamp without time zone", _) => Class::Time,
                ("bytea", _) => Class::Bytes,
                ("json" | "jsonb", _) | (_, "A") => Class::Json,
                (_, "S") => Class::Text,
                _ => Class::Other,
            },
            has_default: row[4].is_true(),
            is_required: row[5].is_true(),
        };
        Ok(self.about(statement, table)?.iter().map(column).collect())
    }

    fn unique(&mut self, table: &TableName) -> Outcome<Vec<Row>> {
        let statement = "SELECT indexrelid::text, attname::text FROM pg_index \
             CROSS JOIN unnest(indkey::smallint[]) WITH ORDINALITY AS part(number, place) \
             LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number \
             WHERE indrelid = to_regclass($1) AND indisunique AND indpred IS NULL AND place <= indnkeyatts \
             ORDER BY indisprimary DESC, indexrelid, place";
        self.about(statement, table)
    }

    fn type_name(&self, class: Class, _: bool) -> String {
        if class == Class::Json { "jsonb" } else { carrier(class) }.into()
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn parameter(&self, number: usize, class: Class, declared: &str) -> String {
        arrived(&format!("${number}::{}", carrier(class)), class, declared)
    }

    fn selected(&self, Column { name, class, .. }: &Column) -> String {
        let function = if *class == Class::Json { "to_json" } else { "" };
        format!("{function}({})::{}", self.quote(name), carrier(*class))
    }

    fn begin(&mut self, is_careful: bool) -> Outcome<()> {
        self.run(if is_careful { "BEGIN; SET CONSTRAINTS ALL IMMEDIATE" } else { "BEGIN" })
    }

    fn is_reserved(&self, name: &str) -> bool {
        ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].contains(&name)
    }

    fn create(&mut self, statement: &str, table: &TableName, time: Option<&str>) -> Outcome<()> {
        let schema = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'timescaledb'";
        let Some((time, schema)) = time.zip(self.query(schema, &[])?.pop()) else { return self.run(statement) };
        // Of the two forms of this function, every release knows this one.
        let convert = format!("SELECT {}.create_hypertable($1::text::regclass, $2::text::name)::text", schema[0]);
        let parameters = [Cell::Text(self.quote_table(table).into()), time.into()];
        let made = self.run(&format!("BEGIN; {statement}")).and_then(|()| self.query(&convert, &parameters));
        self.run(if made.is_ok() { "COMMIT" } else { "ROLLBACK" })?;
        made.map(drop)
    }

    fn writers(&mut self, table: &Table) -> Outcome<Vec<Row>> {
        // An insert takes this lock before it draws a number from a sequence.
        let statement = "SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
             AND relation IN (SELECT to_regclass($1) UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = to_regclass($1))";
        self.about(statement, &table.name)
    }
}
