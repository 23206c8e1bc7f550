//! RIoTBench's applications on its own sample, against pandas.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{Desk, Started, data, free_port, mosquitto, wait_until};

fn examples() -> Desk {
    let desk = Desk::empty();
    for file in desk.files(Path::new(env!("CARGO_MANIFEST_DIR")).join("pipelines/riot")) {
        desk.write(file.file_name().unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());
    }
    desk
}

/// The sample twelve times over, a minute apart, so that each sensor has a history. Each time, the readings move on
/// to another sensor.
fn with_city() -> Option<Desk> {
    let (desk, sample) = (examples(), std::fs::read_to_string(data("riotbench/SYS_sample_data_senml.csv")?).unwrap());
    let parts: Vec<_> = sample.lines().map(|line| line.split_at(line.find('}').unwrap())).collect();
    let line = |at: usize| {
        let (turn, (start, _)) = (at / parts.len(), parts[at % parts.len()]);
        let time = start[..13].parse::<usize>().unwrap() + 60_000 * turn;
        format!("{time}{}{}\n", &start[13..], parts[(at + turn) % parts.len()].1)
    };
    desk.write("city.txt", (0..12 * parts.len()).map(line).collect::<String>());
    Some(desk)
}

#[test]
fn etl_stores_and_publishes_what_pandas_works_out() {
    let (Some(desk), Some(places)) = (with_city(), data("riotbench/city-metadata.txt")) else { return };
    let table = std::fs::read_to_string(&places).unwrap();
    let every_other = table.lines().step_by(2).map(|line| format!("{}\n", line.split(':').next().unwrap()));
    desk.write("sensors.txt", every_other.collect::<String>());
    let port = free_port();
    let _broker = mosquitto(&desk, port, "allow_anonymous true\nmax_queued_messages 0");
    let mosquitto = |program: &str, options: &str| {
        let mut command = Command::new(program);
        command.args(format!("-h 127.0.0.1 -p {port} -q 1 {options}").split(' '));
        command
    };
    // The broker keeps the messages for this session until it is taken up again.
    assert!(mosquitto("mosquitto_sub", "-c -i test -t city/# -E").status().unwrap().success());

    let options = format!("--data city.txt --set clean.sensors=sensors.txt --set clean.places={places}");
    desk.succeed(&format!("run etl.toml --out out {options} --set BROKER=mqtt://127.0.0.1:{port}"));
    desk.succeed(&format!("run etl-files.toml --out files {options} --transport mqtt"));
    assert!(desk.summary("out")["rejected"] == 0);
    desk.python(&format!("riot_agrees.py etl city.txt sensors.txt {places} etl.jsonl city.db"));

    let heard = std::fs::File::create(desk.path("heard")).unwrap();
    let _reader =
        Started(mosquitto("mosquitto_sub", "-c -i test -t city/#").stdout(Stdio::from(heard)).spawn().unwrap());
    let written = desk.read("etl.jsonl");
    wait_until("all messages have come", || desk.read("heard").len() >= written.len());
    assert!(desk.read("heard") == written);
}

#[test]
fn stats_gives_what_pandas_works_out() {
    let Some(desk) = with_city() else { return };
    desk.succeed("run stats.toml --out out --data city.txt");
    desk.python("riot_agrees.py stats city.txt");
}

#[test]
fn the_examples_run_as_they_are_and_a_malformed_message_is_counted() {
    let desk = examples();
    desk.write("simulated-city.txt", desk.read("simulated-city.txt") + "1422749000000,{\"e\":[{\"n\":\"dust\"\n");
    for (example, file, lines) in [("etl-files", "etl.jsonl", 36), ("stats", "forecasts.jsonl", 48)] {
        desk.succeed(&format!("run {example}.toml --out {example}"));
        assert_eq!((desk.read(file).lines().count(), desk.summary(example)["rejected"].as_u64()), (lines, Some(1)));
    }
}

#[test]
fn the_suites_other_streams_are_read() {
    for (stream, fields, first) in [
        ("FIT", "subjectId = 'text', ecg_lead_1 = 'number', label = 'integer'", "subject8,0.03349,0,1417890600"),
        ("TAXI", "payment_type = 'text', pickup_latitude = 'number'", "CSH,40.769081,1358101800"),
    ] {
        let Some(path) = data(&format!("riotbench/{stream}_sample_data_senml.csv")) else { return };
        let desk = Desk::with(&format!(
            "[stages]\nline_source = {{ path = '{path}', stamped = true }}
            senml = {{ inputs = ['line_source'], fields = {{ {fields} }} }}
            file_sink = {{ inputs = ['senml'], path = 'rows.csv' }}"
        ));
        assert_eq!(desk.run("out", "")["rejected"], 0);
        let rows = desk.read("rows.csv");
        assert_eq!(rows.lines().count() - 1, std::fs::read_to_string(path).unwrap().lines().count());
        assert!(rows.lines().nth(1).unwrap().starts_with(first), "{}", &rows[..200]);
    }
}
