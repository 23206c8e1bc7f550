//! PostgreSQL and MariaDB on loopback, and SQLite files. Each is questioned through its own command-line client.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};

use super::conformance::{Destination, FIELDS, Origin, Promise, Server, WRONG_PASSWORD};
use crate::support::{Desk, Started, free_port, signal, wait_until};

const PASSWORD: &str = "sesame-1";
/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    Postgres,
    Maria,
    Sqlite,
}

pub struct Database {
    pub flavour: Flavour,
    port: u16,
    /// The server, or the program that keeps an SQLite file locked.
    process: Option<Started>,
    options: Vec<String>,
    pub desk: Desk,
}

/// A transaction that stays open until it is committed.
pub struct Transaction(Started);

impl Transaction {
    pub fn commit(mut self) {
        self.0.0.stdin.take().unwrap().write_all(b"COMMIT;\n").unwrap();
        assert_eq!(self.0.end(), Some(0));
    }
}

fn postgres_program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions.map(|own| own.path().join("bin").join(name)).filter(|own| own.exists()).max().unwrap_or(name.into())
}

fn succeed(command: &mut Command) {
    let output = command.output().expect("a database is missing; ./test installs it");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Database {
    pub fn start(flavour: Flavour) -> Self {
        let mut database = Self { flavour, port: free_port(), process: None, options: Vec::new(), desk: Desk::empty() };
        match flavour {
            Flavour::Postgres => {
                database.desk.write("password", PASSWORD);
                let options = "-D data -U iot -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
                succeed(database.postgres("initdb").args(options.split(' ')));
            }
            Flavour::Maria => {
                let user = format!("GRANT ALL ON *.* TO iot@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION");
                database
                    .desk
                    .write("first.sql", format!("CREATE DATABASE IF NOT EXISTS iot CHARSET utf8mb4;\n{user};\n"));
                succeed(database.maria("mariadb-install-db").arg("--skip-test-db"));
            }
            Flavour::Sqlite => drop(database.run("PRAGMA journal_mode = wal")),
        }
        database.resume();
        database
    }

    /// With a table for the messages of the conformance suite.
    pub fn with_readings(flavour: Flavour) -> Self {
        let database = Self::start(flavour);
        let columns = "n bigint, device text CHECK (device <> 'refused'), value double precision, text text";
        database.run(&format!("CREATE TABLE readings (id {}, {columns})", database.serial()));
        database
    }

    /// The type of a primary key that counts up by itself.
    pub fn serial(&self) -> &'static str {
        match self.flavour {
            Flavour::Postgres => "serial PRIMARY KEY",
            Flavour::Maria => "int AUTO_INCREMENT PRIMARY KEY",
            Flavour::Sqlite => "integer PRIMARY KEY",
        }
    }

    fn postgres(&self, program: &str) -> Command {
        let (mut command, folder) = (Command::new(postgres_program(program)), self.desk.path(""));
        if [0, NOBODY].contains(&folder.metadata().unwrap().uid()) {
            std::os::unix::fs::chown(&folder, Some(NOBODY), None).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(folder);
        command
    }

    fn maria(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("--no-defaults").arg(format!("--datadir={}", self.desk.path("data").display()));
        command.arg(format!("--tmpdir={}", self.desk.path("").display()));
        // The machine does not go down in a test, so nothing needs a sync.
        command.args(["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M", "--debug-no-sync"]);
        command.args(["--innodb-flush-method=nosync", "--skip-name-resolve"]);
        command
    }

    /// From its next start on, with `server.pem` and `server.key` of its folder.
    pub fn offer_tls(&mut self) {
        let [certificate, key] = ["server.pem", "server.key"].map(|name| self.desk.path(name).display().to_string());
        std::os::unix::fs::chown(&key, Some(self.desk.path("").metadata().unwrap().uid()), None).unwrap();
        self.options = match self.flavour {
            Flavour::Postgres => {
                vec!["-l".into(), format!("--ssl_cert_file={certificate}"), format!("--ssl_key_file={key}")]
            }
            _ => vec![format!("--ssl-cert={certificate}"), format!("--ssl-key={key}")],
        };
    }

    pub fn url(&self) -> String {
        match self.flavour {
            Flavour::Postgres => format!("postgres://iot:{PASSWORD}@127.0.0.1:{}/postgres", self.port),
            Flavour::Maria => format!("mysql://iot:{PASSWORD}@127.0.0.1:{}/iot", self.port),
            Flavour::Sqlite => format!("sqlite:{}", self.desk.path("iot.db").display()),
        }
    }

    /// The start of a stage's table.
    pub fn stage(&self, name: &str, kind: &str, table: &str) -> String {
        format!("[stages.{name}]\nkind = '{kind}'\nurl = '{}'\ntable = '{table}'\n", self.url())
    }

    /// A stage that sends what is [published](Origin::publish) here.
    pub fn follower(&self, name: &str) -> String {
        self.stage(name, "sql_source", "readings")
            + format!("by = 'id'\nevery = '20ms'\ncolumns = {FIELDS:?}\n").as_str()
    }

    /// Starts a client, and gives it statements. Double quotes are for names, and a backslash is a letter like any other.
    fn client(&self, statements: &str) -> Started {
        let (mut command, preamble) = match self.flavour {
            Flavour::Postgres => {
                let mut command = Command::new(postgres_program("psql"));
                command.args(["-XAtq", "-v", "ON_ERROR_STOP=1", &self.url()]).env("PGCLIENTENCODING", "UTF8");
                (command, "SET TIME ZONE 'UTC';")
            }
            Flavour::Maria => {
                let mut command = Command::new("mariadb");
                command.args("--no-defaults -NBrn -h 127.0.0.1 -u iot --default-character-set=utf8mb4".split(' '));
                command.args([&format!("-p{PASSWORD}"), "-P", &self.port.to_string(), "iot"]);
                (command, "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES';")
            }
            Flavour::Sqlite => {
                let mut command = Command::new("sqlite3");
                command.args(["-init", "/dev/null", "-batch", "-bail"]).arg(self.desk.path("iot.db"));
                (command, ".timeout 60000")
            }
        };
        let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A client that has failed says why on its standard error.
        let _ = client.stdin.as_mut().unwrap().write_all(format!("{preamble}\n{statements};\n").as_bytes());
        Started(client)
    }

    /// The lines of the answer, with `|` between columns.
    pub fn attempt(&self, statements: &str) -> Result<Vec<String>, String> {
        let mut client = self.client(statements);
        client.0.stdin = None;
        let answer = std::io::read_to_string(client.0.stdout.take().unwrap()).unwrap();
        let errors = std::io::read_to_string(client.0.stderr.take().unwrap()).unwrap();
        let lines = answer.lines().map(|line| line.replace('\t', "|"));
        if client.0.wait().unwrap().success() { Ok(lines.collect()) } else { Err(errors) }
    }

    pub fn run(&self, statements: &str) -> Vec<String> {
        self.attempt(statements).unwrap_or_else(|error| panic!("{}: {error}", flow::excerpt(statements, 200)))
    }

    /// Zero while there is no such table.
    pub fn count(&self, table: &str) -> usize {
        self.attempt(&format!("SELECT count(*) FROM {table}")).map_or(0, |lines| lines[0].parse().unwrap())
    }

    /// Returns once the statements, which begin it, have run.
    pub fn transaction(&self, statements: &str) -> Transaction {
        let (mut client, mut line) = (self.client(&format!("{statements};\nSELECT 'open'")), String::new());
        BufReader::new(client.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "open\n");
        Transaction(client)
    }

    /// These columns of all rows. `rest` is what follows `FROM`.
    pub fn objects(&self, columns: &[&str], rest: &str) -> Vec<Json> {
        let function = if self.flavour == Flavour::Postgres { "json_build_object" } else { "json_object" };
        let pair = |name: &&str| format!("{}, \"{}\"", literal(&json!(name)), name.replace('"', "\"\""));
        let pairs = columns.iter().map(pair).collect::<Vec<_>>().join(", ");
        let lines = self.run(&format!("SELECT {function}({pairs}) FROM {rest}"));
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn literal(value: &Json) -> String {
    value.as_str().map_or(value.to_string(), |text| format!("'{}'", text.replace('\'', "''")))
}

impl Server for Database {
    /// A server gets no time to put its files in order.
    fn stop(&mut self) {
        match (self.flavour, self.process.take()) {
            (Flavour::Sqlite, _) => self.process = Some(self.transaction("BEGIN EXCLUSIVE").0),
            (Flavour::Postgres, Some(mut server)) => {
                signal(server.0.id(), "QUIT");
                server.end();
            }
            _ => {}
        }
    }

    fn resume(&mut self) {
        let port = self.port.to_string();
        let mut command = match self.flavour {
            Flavour::Postgres => self.postgres("postgres"),
            Flavour::Maria => self.maria("mariadbd"),
            Flavour::Sqlite => return self.process = None,
        };
        if self.flavour == Flavour::Postgres {
            command.args(["-D", "data", "-F", "-h", "127.0.0.1", "-k", "", "-p", &port]);
        } else {
            let [socket, first] = ["socket", "first.sql"].map(|name| self.desk.path(name).display().to_string());
            command.args([format!("--socket={socket}"), format!("--init-file={first}"), format!("--port={port}")]);
            command.args(["--bind-address=127.0.0.1", "--user=root"]);
        }
        let log = std::fs::File::create(self.desk.path("server.log")).unwrap();
        let mut server = Started(command.args(&self.options).stdout(Stdio::null()).stderr(log).spawn().unwrap());
        wait_until("the database answers", || {
            assert!(server.0.try_wait().unwrap().is_none(), "{}", self.desk.read("server.log"));
            self.attempt("SELECT 1").is_ok()
        });
        self.process = Some(server);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.flavour == Flavour::Postgres {
            self.stop();
        }
    }
}

fn with_wrong_password(stage: String) -> Option<String> {
    stage.contains(PASSWORD).then(|| stage.replace(PASSWORD, WRONG_PASSWORD))
}

impl Origin for Database {
    fn promise(&self) -> Promise {
        Promise::Once
    }

    fn source(&self) -> String {
        self.follower("source")
    }

    fn source_with_wrong_password(&self) -> Option<String> {
        with_wrong_password(self.source())
    }

    fn publish(&mut self, messages: &[Json]) {
        let row = |message: &Json| format!("({})", FIELDS.map(|field| literal(&message[field])).join(", "));
        let rows = messages.iter().map(row).collect::<Vec<_>>().join(", ");
        let unchecked = if self.flavour == Flavour::Sqlite { "PRAGMA ignore_check_constraints = on;" } else { "" };
        self.run(&format!("{unchecked} INSERT INTO readings ({}) VALUES {rows}", FIELDS.join(", ")));
    }
}

impl Destination for Database {
    fn promise(&self) -> Promise {
        Promise::Once
    }

    fn sink(&self) -> String {
        self.stage("sink", "sql_sink", "readings") + "inputs = ['feed']\n"
    }

    fn sink_with_wrong_password(&self) -> Option<String> {
        with_wrong_password(self.sink())
    }

    fn received(&mut self) -> Vec<Json> {
        self.objects(&FIELDS, "readings")
    }

    fn unwelcome(&self) -> Option<(&'static str, Json)> {
        Some(("device", json!("refused")))
    }
}
