//! The dialect of MySQL and MariaDB.

use std::path::Path;
use std::{fmt, io};

use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, IoError, Opts, OptsBuilder, Params, SslOpts, Value};
use tokio::runtime::Runtime;

use super::cell::{Cell, Class, civil};
use super::database::{Connection, Outcome, PATIENCE, PREPARED, Row, Trouble, connect_in_time};
use super::statement::{Insert, list};
use super::table::{Column, TableName};
use super::tls::{Mode, Tls};

/// The protocol's limit for one statement.
const MOST_PARAMETERS: usize = 65_535;
const MOST_ROWS: usize = 1024;
/// Without the strict mode, a value that does not fit is changed and stored.
const SESSION: [&str; 2] = [
    "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
];
const THIS_TABLE: &str = "table_schema = coalesce(?, database()) AND table_name = ?";

#[derive(Clone)]
pub struct Server {
    options: Opts,
    tls: Tls,
}

const OVERFLOW: &str = "exp(1000";

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(answer) => match (answer.code, answer.state.get(..2).unwrap_or_default()) {
                (1044 | 1045 | 1698, _) => {
                    Self::Failed(format!("{}; check the user, password and database in `url`", answer.message))
                }
                // Too many connections, a full disk, a lock that lasts, a server that only reads, a killed query.
                (1021 | 1040 | 1114 | 1203 | 1205 | 1226 | 1290 | 1836, _) | (_, "08" | "25" | "40" | "70") => {
                    Self::Away(answer.message)
                }
                (1690, _) if answer.message.replace("((", "(").contains(OVERFLOW) => {
                    Self::Refused("another row has the same value in a unique column".into())
                }
                // A row too large, a missing value, a wrong text, a generated column, wrong JSON, a failed check.
                (1118 | 1364 | 1366 | 1906 | 3105 | 3140 | 3819, _) | (_, "01" | "22" | "23" | "44" | "45") => {
                    Self::Refused(answer.message)
                }
                _ => Self::Failed(answer.message),
            },
            // A certificate that is not trusted counts as invalid data.
            Error::Io(IoError::Io(cause)) if cause.kind() != io::ErrorKind::InvalidData => {
                Self::Away(cause.to_string())
            }
            Error::Io(IoError::Io(cause)) => Self::Failed(cause.to_string()),
            Error::Driver(cause @ DriverError::ConnectionClosed) => Self::Away(cause.to_string()),
            Error::Driver(DriverError::NoClientSslFlagFromServer) => Self::Failed("it does not offer TLS".into()),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl Server {
    pub fn read(url: &str, folder: &Path) -> Result<Self, String> {
        let (tls, rest) = Tls::take(url, folder)?;
        let options = Opts::from_url(&rest).map_err(|cause| cause.to_string())?;
        if options.db_name().is_none() {
            return Err("it needs the name of a database, as in mysql://USER:PASSWORD@HOST/DATABASE".into());
        }
        Ok(Self { options, tls })
    }

    fn secured(&self) -> Option<SslOpts> {
        let Tls { mode, authority, identity } = self.tls.clone();
        // The library cannot check a certificate without also checking the name in it.
        let options = SslOpts::default()
            .with_danger_accept_invalid_certs(mode < Mode::Signed)
            .with_disable_built_in_roots(authority.is_some())
            .with_root_certs(authority.into_iter().map(Into::into).collect())
            .with_client_identity(
                identity.map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into())),
            );
        // The library's own settings, such as `require_ssl`, prevail.
        self.options.ssl_opts().cloned().or((mode != Mode::Never).then_some(options))
    }

    pub fn connect(&self) -> Outcome<Mysql> {
        // The library would take a file that it cannot read for a server that is away.
        self.tls.config().map_err(Trouble::Failed)?;
        let options = OptsBuilder::from_opts(self.options.clone())
            .prefer_socket(false)
            .client_found_rows(true)
            .tcp_keepalive(Some(PATIENCE))
            .stmt_cache_size(PREPARED)
            .init(SESSION.into());
        let may_be_plain = self.tls.mode == Mode::IfOffered && self.options.ssl_opts().is_none();
        let (runtime, (connection, facts)) = connect_in_time(None, async {
            let mut connection = match Conn::new(options.clone().ssl_opts(self.secured())).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if may_be_plain => Conn::new(options).await,
                connected => connected,
            }?;
            let facts = connection.query_first("SELECT @@max_allowed_packet, version()").await?;
            Ok((connection, facts))
        })?;
        let (largest_packet, version): (usize, String) = facts.unwrap_or_default();
        // Keys that differ in capitals or in spaces at the end must stay apart.
        let collation = if version.contains("MariaDB") { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        Ok(Mysql { connection, runtime, largest_packet, collation })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MySQL at {}:{}", self.options.ip_or_hostname(), self.options.tcp_port())
    }
}

fn bound<'a>(cells: impl IntoIterator<Item = &'a Cell<'a>>) -> Params {
    let value = |cell: &Cell| match cell {
        Cell::Null => Value::NULL,
        Cell::Flag(flag) => Value::Int((*flag).into()),
        Cell::Integer(integer) => Value::Int(*integer),
        Cell::Number(number) => Value::Double(*number),
        Cell::Text(text) | Cell::Json(text) => text.as_ref().into(),
        Cell::Bytes(bytes) => bytes.as_ref().into(),
        Cell::Time(time) => civil(*time).into(),
    };
    cells.into_iter().map(value).collect::<Vec<_>>().into()
}

fn cell(value: Value) -> Cell<'static> {
    match value {
        Value::NULL => Cell::Null,
        Value::Bytes(bytes) => Cell::text_or_bytes(bytes),
        Value::Int(integer) => Cell::Integer(integer),
        Value::UInt(integer) => serde_json::Value::from(integer).into(),
        Value::Float(number) => Cell::Number(number.into()),
        Value::Double(number) => Cell::Number(number),
        Value::Date(..) | Value::Time(..) => Cell::Text(value.as_sql(true).replace('\'', "").into()),
    }
}

pub struct Mysql {
    connection: Conn,
    runtime: Runtime,
    largest_packet: usize,
    collation: &'static str,
}

impl Mysql {
    fn about(&mut self, statement: &str, table: &TableName) -> Outcome<Vec<Row>> {
        self.query(statement, &[table.schema.as_deref().map_or(Cell::Null, Cell::from), table.own.as_str().into()])
    }
}

impl Connection for Mysql {
    fn run(&mut self, statement: &str) -> Outcome<()> {
        Ok(self.runtime.block_on(self.connection.query_drop(statement))?)
    }

    fn query(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<Vec<Row>> {
        let read = |row: mysql_async::Row| row.unwrap().into_iter().map(cell).collect();
        Ok(self.runtime.block_on(self.connection.exec_map(statement, bound(parameters), read))?)
    }

    fn change(&mut self, statement: &str, parameters: &[Cell]) -> Outcome<u64> {
        self.query(statement, parameters).map(|_| self.connection.affected_rows())
    }

    fn insert(&mut self, insert: &Insert) -> Outcome<()> {
        let (mut rows, row) = (&insert.rows[..], format!("({})", list(&insert.columns, |_| "?".into())));
        while !rows.is_empty() {
            // Powers of two need few statements.
            let count = 1 << rows.len().min(MOST_ROWS).min(MOST_PARAMETERS / insert.columns.len()).ilog2();
            let cells = || rows[..count].iter().flat_map(|row| insert.cells(row));
            // The server would close the connection.
            if cells().map(|cell| cell.weight() + 24).sum::<usize>() > self.largest_packet {
                return Err(Trouble::Refused("the row is larger than the server's max_allowed_packet".into()));
            }
            let statement = insert.statement(self, &format!("VALUES {}", list(0..count, |_| row.clone())));
            self.runtime.block_on(self.connection.exec_drop(statement, bound(cells())))?;
            rows = &rows[count..];
        }
        Ok(())
    }

    fn selected(&self, column: &Column) -> String {
        // Bits would come as bytes, which may pass for text.
        self.quote(&column.name) + if column.declared.starts_with("bit") { " + 0" } else { "" }
    }

    fn columns(&mut self, table: &TableName) -> Outcome<Vec<Column>> {
        // MariaDB's JSON is text with a check.
        let checks = "SELECT check_clause FROM information_schema.check_constraints \
             WHERE constraint_schema = coalesce(?, database()) AND table_name = ?";
        let checks = if self.collation.contains("nopad") { self.about(checks, table)? } else { Vec::new() };
        let statement = format!(
            "SELECT column_name, data_type, column_type, coalesce(column_default, 'NULL') <> 'NULL' OR extra <> '', \
             is_nullable = 'NO' FROM information_schema.columns WHERE {THIS_TABLE} ORDER BY ordinal_position"
        );
        let rows = self.about(&statement, table)?;
        let column = |row: &Row| {
            let (name, declared) = (row[0].to_string(), row[2].to_string());
            let check = format!("json_valid({})", self.quote(&name));
            let class = match row[1].to_string().as_str() {
                _ if declared == "tinyint(1)" => Class::Flag,
                _ if checks.iter().any(|row| row[0].to_string() == check) => Class::Json,
                "bigint" if declared.contains("unsigned") => Class::Decimal,
                "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Class::Integer,
                "double" => Class::Number,
                "float" => Class::Single,
                "decimal" => Class::Decimal,
                "datetime" | "timestamp" => Class::Time,
                "json" => Class::Json,
                other if other.ends_with("blob") || other.ends_with("binary") => Class::Bytes,
                "bit" => Class::Any,
                _ => Class::Text,
            };
            Column { name, class, declared, has_default: row[3].is_true(), is_required: row[4].is_true() }
        };
        Ok(rows.iter().map(column).collect())
    }

    fn unique(&mut self, table: &TableName) -> Outcome<Vec<Row>> {
        let statement = format!(
            "SELECT index_name, column_name FROM information_schema.statistics WHERE {THIS_TABLE} AND non_unique = 0 \
             ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
        );
        self.about(&statement, table)
    }

    fn type_name(&self, class: Class, is_key: bool) -> String {
        // Four such columns fit into an index.
        match class {
            Class::Flag => "boolean",
            Class::Integer => "bigint",
            Class::Number => "double",
            Class::Time => "datetime(6)",
            Class::Bytes if is_key => "varbinary(760)",
            Class::Bytes => "longblob",
            _ if is_key => return format!("varchar(190) CHARACTER SET utf8mb4 COLLATE {}", self.collation),
            Class::Json => "json",
            _ => "longtext CHARACTER SET utf8mb4",
        }
        .into()
    }

    fn parameter(&self, _: usize, class: Class, declared: &str) -> String {
        // Text would be compared as a number with a floating point.
        match class {
            Class::Decimal if declared.starts_with("bigint") => "CAST(? AS decimal(65, 0))".into(),
            Class::Decimal => "CAST(? AS decimal(65, 30))".into(),
            _ => "?".into(),
        }
    }

    fn upsert(&self, key: &[String], others: &[String]) -> String {
        // Any unique index counts as the key here, and an overflow is the only way to refuse a row from an expression.
        let is_same: Vec<_> = key.iter().map(|name| format!("{name} <=> VALUES({name})")).collect();
        let guard = format!("{0} = IF({OVERFLOW} * (NOT ({1}))) > 0, {0}, NULL)", key[0], is_same.join(" AND "));
        let updates = others.iter().map(|name| format!(", {name} = VALUES({name})"));
        format!("ON DUPLICATE KEY UPDATE {guard}{}", updates.collect::<String>())
    }

    fn is_reserved(&self, name: &str) -> bool {
        ["db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"].contains(&name.to_lowercase().as_str())
    }

    fn create(&mut self, statement: &str, _: &TableName, _: Option<&str>) -> Outcome<()> {
        self.run(&format!("{statement} ENGINE = InnoDB"))
    }

    fn can_roll_back(&mut self, table: &TableName) -> Outcome<bool> {
        let statement = format!(
            "SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine) \
             WHERE {THIS_TABLE} AND transactions = 'NO'"
        );
        Ok(self.about(&statement, table)?.is_empty())
    }

    fn waiting(&self) -> &'static str {
        "LOCK IN SHARE MODE"
    }
}
