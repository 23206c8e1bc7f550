//! The SQL connectors on each kind of database.

use std::collections::BTreeMap;
use std::process::Command;

use rand::{RngExt, SeedableRng};
use serde_json::{Value as Json, json};

use super::conformance::{Bridge, Destination, Origin, Server, check_sink, check_source, messages};
use super::databases::{Database, Flavour};
use crate::support::{Desk, Random, signal};

/// A module of tests for each kind of database.
macro_rules! on_each_database {
    ($($test:ident),* $(,)?) => {
        on_each_database!(postgres, Postgres: $($test)*);
        on_each_database!(mariadb, Maria: $($test)*);
        on_each_database!(sqlite, Sqlite: $($test)*);
    };
    ($module:ident, $flavour:ident: $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(super::Flavour::$flavour);
            })*
        }
    };
}

on_each_database!(
    the_source_conforms,
    the_sink_conforms,
    a_table_is_made_and_grows_and_no_name_becomes_sql,
    upserts_in_bulk_give_what_they_would_one_by_one,
    a_clash_in_another_unique_column_is_rejected,
    a_range_is_read_once_however_many_rows_share_a_value,
    a_lookup_adds_the_rows_that_match,
);

fn the_source_conforms(flavour: Flavour) {
    check_source(&mut Database::with_readings(flavour));
}

fn the_sink_conforms(flavour: Flavour) {
    check_sink(&mut Database::with_readings(flavour));
}

/// A pipeline in which the stage `feed` sends these messages as they are, with no field that the plan knows.
fn fed(stages: &str, messages: &[Json]) -> Desk {
    let script = r#"while read -r _; do read -r line <&3; printf "%s\n" "$line"; done 3<feed.jsonl"#;
    let ticks = "[stages.ticks]\nkind = 'file_source'\npath = 'ticks.csv'";
    let desk = Desk::with(&format!(
        "{ticks}\n[stages.feed]\nkind = 'exec'\ninputs = ['ticks']\ncommand = ['sh', '-c', '{script}']\n{stages}"
    ));
    desk.write("ticks.csv", format!("tick\n{}", "1\n".repeat(messages.len())));
    desk.write("feed.jsonl", messages.iter().map(|message| format!("{message}\n")).collect::<String>());
    desk
}

/// Runs a pipeline to its end, and gives the reasons of its rejects.
fn finish(desk: &Desk) -> Vec<String> {
    desk.succeed("run pipeline.toml --out out");
    let rejects = std::fs::read_to_string(desk.path("out/rejects.jsonl")).unwrap_or_default();
    rejects.lines().map(|line| serde_json::from_str::<Json>(line).unwrap()["reason"].as_str().unwrap().into()).collect()
}

fn write(database: &Database, table: &str, settings: &str, messages: &[Json]) -> Vec<String> {
    finish(&fed(&(database.stage("sink", "sql_sink", table) + "inputs = ['feed']\n" + settings), messages))
}

/// What the stage `last` sends.
fn sent(desk: Desk) -> Vec<Json> {
    let sink = "\n[stages.file]\nkind = 'file_sink'\ninputs = ['last']\npath = 'sent.jsonl'\n";
    desk.write("pipeline.toml", desk.read("pipeline.toml") + sink);
    assert_eq!(finish(&desk), [""; 0]);
    desk.read("sent.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn read(database: &Database, table: &str, settings: &str) -> Vec<Json> {
    sent(Desk::with(&(database.stage("last", "sql_source", table) + settings)))
}

fn assert_reasons(reasons: &[String], expected: &[&str]) {
    let fits = reasons.iter().zip(expected).all(|(reason, part)| reason.contains(part));
    assert!(fits && reasons.len() == expected.len(), "{reasons:#?}");
}

fn a_table_is_made_and_grows_and_no_name_becomes_sql(flavour: Flavour) {
    let database = Database::with_readings(flavour);
    let names = ["a\"); DROP TABLE readings; --", "b`); DROP TABLE readings; --", "c' :name ? $1 %s \\", "select"];
    let mut odd = json!({ "id": 2, "on": false, "level": 2.5 });
    names.iter().for_each(|name| odd[name] = json!(name));
    let first = json!({
        "id": 1, "at": "2024-03-01T12:00:00.25Z", "on": true, "level": 21, "big": 9007199254740993i64,
        "nested": { "list": [1, "é"] }, "unknown": null,
    });
    let wide = Json::Object((0..30).map(|at| (format!("f{at}"), json!(1))).chain([("id".into(), json!(6))]).collect());
    let refused =
        [json!({ "id": 3, "level": "high" }), json!({ "level": 1 }), json!({ "id": 5, "x".repeat(64): 1 }), wide];
    let messages = [&[first.clone(), odd][..], &refused, &[json!({ "ID": 7, "Level": 3 })]].concat();
    let settings = "key = ['id']\ntypes = { id = 'integer', at = 'time' }\nmax_columns = 20";
    let reasons = write(&database, "made", settings, &messages);
    assert_reasons(&reasons, &["`high` is not a number", "no `id`", "1 to 63 bytes", "max_columns"]);

    assert_eq!(database.run("SELECT id FROM made WHERE level > 2.4 ORDER BY id"), ["1", "2", "7"]);
    assert_eq!(
        database.run("SELECT big FROM made WHERE at = '2024-03-01 12:00:00.25' AND \"on\""),
        ["9007199254740993"]
    );
    let stored = &database.objects(&names, "made WHERE id = 2")[0];
    assert!(names.iter().all(|name| stored[name] == *name), "{stored}");
    assert_eq!(database.run("SELECT count(*) FROM readings"), ["0"]);
    let back = read(&database, "made", "by = 'id'\nto = 2").remove(0);
    assert!(["id", "at", "on", "big", "nested"].iter().all(|name| back[name] == first[name]), "{back}");
    assert_eq!(back.as_object().unwrap().len(), 6 + names.len());

    let later = [json!({ "id": 8, "new": 1 })];
    assert_reasons(&write(&database, "made", "new_fields = 'reject'", &later), &["no column `new`"]);
    assert_reasons(&write(&database, "made", "new_fields = 'ignore'", &later), &[]);
    assert!(database.count("made") == 4 && database.attempt("SELECT made.new FROM made").is_err());
    let keyless = fed(&(database.stage("sink", "sql_sink", "readings") + "inputs = ['feed']\nkey = ['n']"), &later);
    assert!(keyless.fail("run pipeline.toml --out out", 1).contains("CREATE UNIQUE INDEX"));
}

fn a_clash_in_another_unique_column_is_rejected(flavour: Flavour) {
    let database = Database::start(flavour);
    database.run("CREATE TABLE tags (k int PRIMARY KEY, tag int UNIQUE, a int)");
    let rows = [[1, 7, 10], [2, 7, 20], [3, 8, 30]].map(|[k, tag, a]| json!({ "k": k, "tag": tag, "a": a }));
    let reasons = write(&database, "tags", "key = ['k']", &rows);
    assert!(reasons.len() == 1 && reasons[0].to_lowercase().contains("unique"), "{reasons:?}");
    assert_eq!(database.objects(&["k", "tag", "a"], "tags ORDER BY k"), [rows[0].clone(), rows[2].clone()]);
}

fn upserts_in_bulk_give_what_they_would_one_by_one(flavour: Flavour) {
    let (database, mut random) = (Database::start(flavour), Random::seed_from_u64(1));
    database.run(
        "CREATE TABLE state (k int CHECK (k % 97 <> 13), d varchar(9), a int, b int DEFAULT 7, PRIMARY KEY (k, d))",
    );
    let (mut messages, mut rows, mut refused) = (Vec::new(), BTreeMap::new(), 0);
    for _ in 0..5000 {
        let (k, d) = (random.random_range(0..900), ["x", "y"][random.random_range(0..2)]);
        let mut message = json!({ "k": k, "d": d });
        for field in ["a", "b"] {
            match random.random_range(0..4) {
                0 => {}
                1 => message[field] = Json::Null,
                _ => message[field] = json!(random.random_range(0..1000)),
            }
        }
        if k % 97 == 13 {
            refused += 1;
        } else {
            let row = rows.entry((k, d)).or_insert(json!({ "a": null, "b": 7 }));
            message.as_object().unwrap().iter().for_each(|(name, value)| row[name] = value.clone());
        }
        messages.push(message);
    }
    assert_eq!(write(&database, "state", "key = ['d', 'k']", &messages).len(), refused);
    assert!(database.objects(&["k", "d", "a", "b"], "state ORDER BY k, d").iter().eq(rows.values()));
}

fn a_range_is_read_once_however_many_rows_share_a_value(flavour: Flavour) {
    let database = Database::start(flavour);
    // More rows than a page holds have each of these times.
    let times = ["2024-03-01 10:00:00", "2024-03-01 11:00:00", "2024-03-01 12:00:00", "2024-03-01 13:00:00"];
    let rows: Vec<_> = (0..9000).map(|n| format!("({n}, '{}')", times[n % 4])).collect();
    for (table, key) in [("keyed", "PRIMARY KEY"), ("loose", "")] {
        database.run(&format!(
            "CREATE TABLE {table} (n int {key}, at timestamp); INSERT INTO {table} VALUES {}",
            rows.join(",")
        ));
        for way in ["by", "time"] {
            let range = "from = '2024-03-01T12:00+01:00'\nto = '2024-03-01 13:00'";
            let found = read(&database, table, &format!("{way} = 'at'\n{range}"));
            let expected = (1..9000).step_by(4).chain((2..9000).step_by(4));
            assert!(found.iter().map(|row| row["n"].as_i64().unwrap()).eq(expected), "{table} {way}: {}", found.len());
            assert_eq!(found[0]["at"], "2024-03-01T11:00:00Z");
        }
    }
    let misspelt = Desk::with(&(database.stage("source", "sql_source", "keyed") + "by = 'm'"));
    assert!(misspelt.fail("run pipeline.toml --out out", 1).contains("no column `m`, only n, at"));
    let missing = Desk::with(&(database.stage("source", "sql_source", "gone") + "time = 'at'"));
    let said = missing.fail("run pipeline.toml --out out", 1);
    assert!(said.contains("there is no table `gone`") && !said.contains("restarting"), "{said}");
}

#[test]
fn bits_are_read_as_a_number() {
    let database = Database::start(Flavour::Maria);
    database.run("CREATE TABLE t (at timestamp, flags bit(9)); INSERT INTO t VALUES ('2024-03-01 10:00:00', 261)");
    assert_eq!(read(&database, "t", "time = 'at'")[0]["flags"], 261);
}

fn a_lookup_adds_the_rows_that_match(flavour: Flavour) {
    let database = Database::start(flavour);
    database.run("CREATE TABLE rooms (id int PRIMARY KEY, device text, room text)");
    database.run("INSERT INTO rooms VALUES (1, 'a', 'hall'), (2, 'b', 'attic'), (3, 'b', 'stairs')");
    let settings = "inputs = ['feed']\nequal = { device = 'from' }\ncolumns = ['room']";
    let asked = ["b", "' OR '1' = '1", "a"].map(|device| json!({ "from": device }));
    let found = sent(fed(&(database.stage("last", "sql_lookup", "rooms") + settings), &asked));
    let with = |device: &str, room: &str| json!({ "from": device, "room": room });
    assert_eq!(found, [with("b", "attic"), with("b", "stairs"), asked[1].clone(), with("a", "hall")]);
}

/// A bridge from the readings of one database to those of another.
fn copy(from: &Database, to: &Database) -> String {
    from.follower("feed") + to.sink().as_str()
}

#[test]
fn a_row_is_not_missed_when_a_later_one_is_committed_first() {
    for flavour in [Flavour::Postgres, Flavour::Maria] {
        let (mut from, to) = (Database::with_readings(flavour), Database::with_readings(Flavour::Sqlite));
        let mut bridge = Bridge::start(&copy(&from, &to));
        from.publish(&messages(0..1));
        bridge.wait_until("the first row has come", |_| to.count("readings") == 1);
        let slow = from.transaction("BEGIN; INSERT INTO readings (n) VALUES (1)");
        from.publish(&messages(2..3));
        std::thread::sleep(std::time::Duration::from_millis(300));
        slow.commit();
        bridge.wait_until("the others have come", |_| to.count("readings") == 3);
        assert_eq!(to.run("SELECT n FROM readings ORDER BY id"), ["0", "1", "2"]);
    }
}

#[test]
fn an_edit_neither_reads_nor_writes_a_row_again() {
    let [mut from, to] = [Flavour::Sqlite; 2].map(Database::with_readings);
    from.publish(&messages(0..10));
    let mut bridge = Bridge::start(&copy(&from, &to));
    bridge.wait_until("the first rows have come", |_| to.count("readings") == 10);
    // Nothing arrives between the two edits.
    for pause in ["30ms", "40ms"] {
        bridge.restart_with(&copy(&from, &to).replace("20ms", pause));
        bridge.wait_until("it reads", |bridge| bridge.log().contains("Reading the table"));
        assert!(bridge.log().contains("has been edited"));
    }
    from.publish(&messages(10..11));
    bridge.wait_until("the last row has come", |_| to.count("readings WHERE n = 10") == 1);
    assert_eq!(to.count("readings"), 11);

    let mut other = Database::with_readings(Flavour::Sqlite);
    other.publish(&messages(20..23));
    bridge.restart_with(&copy(&other, &to));
    bridge.wait_until("another database is read from its start", |_| to.count("readings") == 14);
}

#[test]
fn a_commit_that_outlives_its_process_is_not_repeated() {
    let (mut from, to) = (Database::with_readings(Flavour::Sqlite), Database::with_readings(Flavour::Postgres));
    to.run(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON readings INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger()",
    );
    let gate = to.transaction("BEGIN; DO 'BEGIN PERFORM pg_advisory_xact_lock(1); END'");
    let mut batch = messages(0..10);
    batch[4]["device"] = json!("refused");
    from.publish(&batch);
    let mut bridge = Bridge::start(&copy(&from, &to));
    let waiting = || to.count("pg_stat_activity WHERE wait_event_type = 'Lock'");
    // With a refused row, constraints are checked before the commit.
    bridge.wait_until("the sink waits", |_| waiting() == 1);
    gate.commit();
    bridge.wait_until("the first rows have come", |_| to.count("readings") == 9);

    let gate = to.transaction("BEGIN; DO 'BEGIN PERFORM pg_advisory_xact_lock(1); END'");
    from.publish(&messages(10..20));
    bridge.wait_until("the commit hangs", |_| {
        to.count("pg_stat_activity WHERE query = 'COMMIT' AND wait_event_type = 'Lock'") == 1
    });
    signal(bridge.run.child("sink").unwrap(), "KILL");
    bridge.wait_until("its successor writes the same rows", |_| waiting() == 2);
    gate.commit();
    from.publish(&messages(20..21));
    bridge.wait_until("the last row has come", |bridge| {
        to.count("readings WHERE n = 20") == 1 && !bridge.rejects().is_empty()
    });
    assert_eq!((to.count("readings"), bridge.rejects().len()), (20, 1));
}

#[test]
fn the_columns_of_an_existing_table_take_what_fits_them() {
    let database = Database::start(Flavour::Postgres);
    database
        .run("CREATE TABLE typed (n smallint, id uuid, price numeric, tags int[], code varchar(3), at timestamptz)");
    let good = json!({
        "n": 1, "id": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "price": "0.123456789012345678901", "tags": [1, 2],
        "code": "abc", "at": "2020-07-13T00:05:35.5Z",
    });
    let bad = [
        ("n", json!(40_000)),
        ("id", json!("x")),
        ("tags", json!(["a"])),
        ("code", json!("abcd")),
        ("code", json!("a\0")),
    ];
    let mut messages: Vec<_> = bad.iter().map(|(name, value)| json!({ *name: value })).collect();
    messages.insert(2, good.clone());
    assert_reasons(&write(&database, "typed", "", &messages), &["out of range", "uuid", "integer", "too long", "0x00"]);
    assert_eq!(read(&database, "typed", "by = 'n'\nfollow = false"), [good]);
}

/// Debian has no TimescaleDB, so a function of the same name stands in for it.
#[test]
fn a_table_with_a_time_becomes_a_hypertable_where_the_extension_is() {
    let database = Database::start(Flavour::Postgres);
    database.run(
        "CREATE TABLE asked (relation text, time_column text);
         CREATE FUNCTION create_hypertable(regclass, name) RETURNS bool LANGUAGE sql
             AS 'INSERT INTO asked VALUES ($1, $2) RETURNING true';
         INSERT INTO pg_extension VALUES (99999, 'timescaledb', 10, 'public'::regnamespace, false, '2', NULL, NULL)",
    );
    let message = [json!({ "device": "a", "ts": 1594598735.5 })];
    write(&database, "timed", "key = ['device', 'ts']\ntypes = { ts = 'time' }", &message);
    write(&database, "latest", "key = ['device']\ntypes = { ts = 'time' }", &message);
    assert_eq!(database.run("SELECT * FROM asked"), ["timed|ts"]);
}

#[test]
fn a_server_is_trusted_only_as_far_as_the_address_says() {
    for flavour in [Flavour::Postgres, Flavour::Maria] {
        let mut database = Database::with_readings(flavour);
        let folder = database.desk.path("");
        let attempt = |database: &Database, host: &str, options: &str| {
            let url = format!("{}?{options}", database.url().replace("127.0.0.1", host));
            let url = url.replace("FOLDER", folder.to_str().unwrap());
            let source = database.stage("source", "sql_source", "readings").replace(&database.url(), &url);
            let output = Desk::with(&(source + "by = 'id'\nfollow = false")).command("run pipeline.toml").output();
            output.unwrap().status.code().unwrap()
        };
        assert_eq!(attempt(&database, "127.0.0.1", "sslmode=require"), 1, "{flavour:?} offers no TLS yet");
        let key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        for (name, more) in [("ca", ""), ("other", ""), ("server", signed)] {
            let arguments = format!("{key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}");
            let made = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&folder).output();
            assert!(made.unwrap().status.success());
        }
        database.stop();
        database.offer_tls();
        database.resume();
        for (host, options, status) in [
            ("localhost", "sslmode=require", 0),
            ("127.0.0.1", "sslmode=verify-full&sslrootcert=FOLDER/ca.pem", 0),
            ("localhost", "sslmode=verify-full&sslrootcert=FOLDER/ca.pem", 1),
            ("127.0.0.1", "sslmode=verify-ca&sslrootcert=FOLDER/other.pem", 1),
            ("localhost", "sslmode=verify-ca&sslrootcert=FOLDER/ca.pem", i32::from(flavour == Flavour::Maria)),
        ] {
            assert_eq!(attempt(&database, host, options), status, "{flavour:?} at {host} with {options}");
        }
    }
}
