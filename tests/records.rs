//! Files and standard streams as the sources and sinks of any pipeline.

use std::process::Stdio;

use rand::{RngExt, SeedableRng};
use serde_json::{Value as Json, json};

use crate::support::{Desk, Random, signal, wait_until};

/// A pipeline from one file to others. `keys` are the source's further ones.
fn copying(from: &str, keys: &str, to: &[&str]) -> String {
    let sink = |(at, path)| format!("[stages.sink{at}]\nkind = 'file_sink'\ninputs = ['source']\npath = '{path}'\n");
    format!("[stages.source]\nkind = 'file_source'\npath = '{from}'\n{keys}\n")
        + to.iter().enumerate().map(sink).collect::<String>().as_str()
}

fn objects(text: &str) -> Vec<Json> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The records of a file, and the reasons of its rejects.
fn read(name: &str, content: &str, keys: &str) -> (Vec<Json>, Vec<String>) {
    let desk = Desk::with(&copying(name, keys, &["out.jsonl"]));
    desk.write(name, content);
    desk.run("out", "");
    let rejects = objects(&std::fs::read_to_string(desk.path("out/rejects.jsonl")).unwrap_or_default());
    let reason = |own: &Json| {
        format!("{} {}", own["origin"].as_str().unwrap().rsplit(':').next().unwrap(), own["reason"].as_str().unwrap())
    };
    (objects(&desk.read("out.jsonl")), rejects.iter().map(reason).collect())
}

#[test]
fn a_column_has_the_type_of_all_its_rows_and_a_slip_spoils_only_its_cell() {
    let line = |at: usize| match at {
        7 => "9007199254740993;007;ERR;1;TRUE\n".to_owned(),
        // Far beyond the first block.
        99_999 => "1;12;3;2,5;\n".to_owned(),
        _ => format!("{at};12;3;1;false\n"),
    };
    let (rows, rejects) =
        read("a.csv", &("n;code;t;x;on\n".to_owned() + (0..100_000).map(line).collect::<String>().as_str()), "");
    assert_eq!(rows[7], json!({ "n": 9007199254740993_i64, "code": "007", "t": null, "x": 1.0, "on": true }));
    assert_eq!(rows[99_999], json!({ "n": 1, "code": "12", "t": 3, "x": 2.5, "on": null }));
    assert_eq!(rejects, ["9 in `t`, `\"ERR\"` is not of the type integer"]);
}

#[test]
fn objects_come_in_time_order_with_the_fields_that_they_had() {
    let lines = [
        json!({ "data": { "at": 1_700_000_003 }, "id": "12", "mixed": 1, "rare": [null, " é\n"] }),
        json!({ "id": " b ", "data": { "at": "2023-11-14T22:13:21Z" }, "mixed": "one" }),
        json!({ "data": { "at": 1_700_000_002_000_i64 }, "id": null, "mixed": u64::MAX }),
    ];
    let text = format!("{}\n{{\"cut\n{}\n\n{{\"id\":\"x\",\"data\":{{}}}}\n{}", lines[0], lines[1], lines[2]);
    let (rows, rejects) = read("a.jsonl", &text, "time = 'data.at'\nkey = 'id'");
    assert_eq!(rows, [1, 2, 0].map(|at| lines[at].clone()));
    assert!(
        rejects.len() == 2 && rejects[0].starts_with("2 it is not JSON") && rejects[1] == "5 it has no `data.at`",
        "{rejects:?}"
    );
}

#[test]
fn both_passes_of_the_repeated_hour_keep_their_order() {
    let walls = ["01:40", "02:10", "02:40", "02:10", "02:40", "03:10"];
    let lines: String = walls.iter().enumerate().rev().map(|(at, wall)| format!("27.10.2024,{wall},{at}\n")).collect();
    let (rows, _) =
        read("a.csv", &format!("day,clock,n\n{lines}"), "time = ['day', 'clock']\ntimezone = 'Europe/Berlin'");
    assert!(rows.iter().map(|row| row["n"].as_i64().unwrap()).eq(0..6), "{rows:?}");
}

#[test]
fn a_wrong_setting_is_a_plan_error() {
    let live = "[stages.source]\nkind = 'sql_source'\nurl = 'sqlite:a.db'\ntable = 't'\nby = 'id'\n";
    for (pipeline, expected) in [
        (copying("a.csv", "time = 'whem'", &["b.csv"]), "did you mean `when`"),
        (copying("a.csv", "time = 'x'", &["b.csv"]), "`1` is not a time"),
        (copying("a.csv", "time = 'when'", &["b.csv"]), "set `dates`"),
        (copying("a.csv", "key = 'y'", &["b.csv"]), "no field `y`"),
        (copying("a.csv", "fields.y = 'text'", &["b.csv"]), "no field `y`"),
        (copying("c.csv", "", &["b.csv"]), "c.csv: No such file"),
        (copying("a.csv", "", &["b.xml"]), "must end in"),
        (format!("{live}[stages.file_sink]\ninputs = ['source']\npath = 'b.parquet'"), "`store_sink`"),
    ] {
        let desk = Desk::with(&pipeline);
        desk.write("a.csv", "when,x\n01/02/2024 10:00,1\n");
        let said = desk.fail("check pipeline.toml", 2);
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn kills_leave_each_record_once_in_every_format_and_an_earlier_file_is_kept() {
    let outputs = ["out/a.csv", "out/a.tsv", "out/a.jsonl", "out/a.json", "out/a.parquet"];
    let (desk, mut random) = (Desk::with(&copying("in.jsonl", "", &outputs)), Random::seed_from_u64(3));
    let line = |n: i64| {
        let mut row =
            json!({ "time": 1_700_000_000_000 + n, "n": n, "x": n as f64 / 8.0, "text": format!("é,\"{n}\"\n.") });
        if n % 1000 == 0 {
            row[if n % 2000 == 0 { "even" } else { "odd" }] = json!([n]);
        }
        format!("{row}\n")
    };
    desk.write("in.jsonl", (0..20_000).map(line).collect::<String>());
    desk.write("out/a.csv", "mine");
    let (mut run, mut kills) = (desk.start("run", "--speed 5"), 0);
    while run.0.try_wait().unwrap().is_none() && kills < 25 {
        std::thread::sleep(std::time::Duration::from_millis(random.random_range(20..250)));
        let children = run.children();
        if !children.is_empty() {
            signal(children[random.random_range(0..children.len())].0, "KILL");
            kills += 1;
        }
    }
    assert_eq!(run.end(), Some(0), "{}", desk.read("run.log"));
    assert!(kills > 5 && desk.read("out/a.csv.1") == "mine" && desk.files("out").len() == 6, "{:?}", desk.files("out"));
    desk.python("records_agree.py");

    // What was written is read back.
    desk.write("pipeline.toml", copying("out/a.parquet", "", &["back.jsonl"]));
    desk.run("again", "");
    let mut back = objects(&desk.read("back.jsonl"));
    back.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
    assert!(back == objects(&desk.read("in.jsonl")));
}

#[test]
fn a_stopped_run_goes_on_with_its_file_but_not_with_changed_data() {
    let desk = Desk::with(&copying("in.csv", "", &["out.csv"]));
    let table = |last| format!("time,n\n1700000000,1\n1700000001,2\n1800000000,{last}\n");
    desk.write("in.csv", table(3));
    let mut run = desk.start("run", "--speed 100");
    wait_until("two rows are written", || {
        std::fs::read_to_string(desk.path("out.csv")).is_ok_and(|own| own.ends_with(",2\n"))
    });
    signal(run.0.id(), "TERM");
    run.end();
    desk.write("in.csv", table(4));
    assert!(desk.fail("run pipeline.toml --out run", 1).contains("have changed since this run began"));
    desk.write("in.csv", table(3));
    desk.run("run", "");
    assert_eq!(desk.read("out.csv"), table(3));
}

#[test]
fn a_pipe_goes_through_and_only_records_reach_standard_output() {
    let desk = Desk::with(
        "[stages.stdin]\nformat = 'csv'\nfields = { id = 'text', t = 'number' }\n[stages.stdout]\ninputs = ['stdin']",
    );
    let lines: String = (0..50_000).map(|n| format!("a{n},{n}.5\r\n")).collect();
    desk.write("in.csv", format!("id,t\r\n{lines}\nb,warm\n{}\nlast,1", "x".repeat(2 << 20)));
    let mut command = desk.command("run pipeline.toml --out out");
    let output = command.stdin(Stdio::from(std::fs::File::open(desk.path("in.csv")).unwrap())).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = (0..50_000).map(|n| json!({ "id": format!("a{n}"), "t": f64::from(n) + 0.5 }));
    assert!(
        objects(&String::from_utf8(output.stdout).unwrap())
            .into_iter()
            .eq(expected.chain([json!({ "id": "last", "t": 1.0 })]))
    );
    assert_eq!(desk.summary("out")["rejected"], 2);
}

#[test]
fn the_examples_run_over_both_transports() {
    for transport in ["zenoh", "mqtt"] {
        let desk = Desk::empty();
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/files")).unwrap().flatten() {
            std::fs::copy(file.path(), desk.path(file.file_name())).ok();
        }
        let run = |name: &str, options: &str| {
            let mut command = desk.command(&format!("run {name}.toml --transport {transport} {options}"));
            let output = command.stdin(std::fs::File::open(desk.path("simulated.csv")).unwrap()).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        let table = desk.read("simulated.csv");
        let lines = |wanted: [usize; 3]| wanted.map(|at| table.lines().nth(at).unwrap()).join("\n") + "\n";
        run("convert", "");
        run("convert", "--data hall.parquet --set TO=hall.csv");
        assert_eq!(desk.read("hall.csv"), lines([0, 1, 3]));
        assert_eq!(
            objects(&run("pipe", ""))[3],
            json!({ "time": "2025-01-02T00:10:00Z", "room": "attic", "temperature": 14.5 })
        );
        run("archive", "");
        assert_eq!(run("unarchive", "").replace(",other_fields", "").replace(",\n", "\n"), lines([0, 3, 4]));
    }
}
