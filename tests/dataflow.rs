//! The examples of general dataflows, each over both transports, and what the engine does around any stage.

use std::path::Path;
use std::process::Command;

use serde_json::{Value as Json, json};

use crate::support::{Desk, example_program, signal, wait_until};

fn example(name: &str) -> String {
    format!("{}/pipelines/dataflow/{name}.toml", env!("CARGO_MANIFEST_DIR"))
}

/// These fields of each printed line. Of a time, only the minutes and seconds count.
fn printed(lines: &str, fields: &[&str]) -> Json {
    let cell = |line: &Json, field: &str| match (field, &line[field]) {
        ("time" | "start", Json::String(time)) => json!(time[14..19]),
        (_, other) => other.clone(),
    };
    let row = |line: Json| fields.iter().map(|field| cell(&line, field)).collect::<Json>();
    lines.lines().map(|line| row(serde_json::from_str(line).unwrap())).collect()
}

/// Runs an example over both transports, and gives the folder with the run `mqtt`.
fn prints(name: &str, options: &str, fields: &[&str], expected: Json) -> Desk {
    let desk = Desk::empty();
    for transport in ["zenoh", "mqtt"] {
        let lines = desk.succeed(&format!("run {} --transport {transport} --out {transport} {options}", example(name)));
        assert_eq!(printed(&lines, fields), expected, "over {transport}");
        assert_eq!(desk.summary(transport)["lost"], 0);
    }
    desk
}

#[test]
fn records_are_mapped_filtered_and_summed_up() {
    let window =
        |key, [start, end]: [&str; 2], values: [f64; 2], count| json!([key, start, end, count, values[0], values[1]]);
    let first = ["0", "1"].map(|key| window(key, ["00:00", "01:00"], [19.75, 68.9], 4));
    let second = ["0", "1"].map(|key| window(key, ["01:00", "02:00"], [22.25, 74.3], 6));
    let fields = ["key", "start", "time", "readings", "celsius", "warmest"];
    let desk = prints("windows", "", &fields, json!([first, second].concat()));
    assert_eq!(desk.summary("zenoh")["digest"], desk.summary("mqtt")["digest"]);
    desk.succeed(&format!("run {} --out other --set filter.keep=true", example("windows")));
    assert_ne!(desk.summary("other")["digest"], desk.summary("mqtt")["digest"]);
    assert_eq!(desk.summary("mqtt")["stages"]["filter"]["taken"], 24);
}

#[test]
fn messages_are_tidied_and_routed_and_a_bad_one_is_rejected() {
    let expected = json!([["attic", "00:02", 31.0], ["attic", "02:00", 33.5]]);
    let desk = prints("alarms", "", &["room", "time", "temperature"], expected);
    let reject: Json = serde_json::from_str(&desk.read("mqtt/rejects.jsonl")).unwrap();
    assert_eq!(reject["reason"], "in `temperature`, `\"error\"` is not of the type number");
    prints("alarms", "--set LIMIT=31.5", &["temperature"], json!([[32.0], [33.5]]));
}

#[test]
fn inputs_are_joined_and_aligned() {
    let expected = json!([["00:03", 0, 0, 20], ["00:25", 1, null, 20], ["00:43", 2, 1, 21]]);
    prints("join", "", &["time", "door_n", "motion_n", "temperature"], expected);
}

#[test]
fn a_composite_from_a_library_takes_parameters_and_is_listed() {
    let desk = prints("composite", "", &["value"], json!([[1.0], [2.0], [3.0]]));
    prints("composite", "--set smooth.over=4", &["value"], json!([[1.5], [2.5]]));
    assert!(desk.succeed(&format!("graph {}", example("composite"))).contains("smooth/window"));
    let library = Path::new(&example("composite")).with_file_name("library");
    let listed = desk.succeed(&format!("stages --library {}", library.display()));
    assert!(listed.lines().any(|line| line.starts_with("smooth ") && line.ends_with("last few records.")), "{listed}");
}

#[test]
fn a_script_is_a_stage() {
    let desk = prints("exec", "", &["humidity", "dew_point"], json!([[50, 9.3], [100, 20.0]]));
    assert!(desk.read("mqtt/rejects.jsonl").contains("dry air has no dew point"));
    desk.write("bad.py", "import sys\nfor line in sys.stdin: raise KeyError('no such sensor')");
    let command = format!("exec.command=['python3','{}']", desk.path("bad.py").display());
    let error = desk.fail(&format!("run {} --out bad --set {command}", example("exec")), 1);
    assert!(error.trim_end().ends_with("KeyError: 'no such sensor'"), "{error}");
}

#[test]
fn a_missed_deadline_is_counted_and_told() {
    let desk = prints("deadline", "", &["n", "action"], json!([[0, "brake"], [1, "brake"]]));
    assert_eq!(desk.summary("mqtt")["stages"]["map"]["missed"], 2);
    prints("deadline", "--set DEADLINE=10m", &["action"], json!([["go on"], ["go on"]]));
}

#[test]
fn a_loop_needs_a_delay_and_ends_with_its_input() {
    prints("loop", "", &["temperature"], json!([[19.0], [20.0], [19.5], [20.5], [20.0], [19.5]]));
    let text = std::fs::read_to_string(example("loop")).unwrap();
    let error = Desk::with(&text.replace("[\"ticks\"]", "[\"ticks\", \"room\"]")).fail("check pipeline.toml", 2);
    assert!(error.contains("read from each other: align ← room ← align"), "{error}");
}

#[test]
fn a_live_recording_replays_as_it_ran_and_through_other_settings() {
    let desk = prints("record", "", &["total"], json!([[3.0], [12.0]]));
    let replay = |out: &str, options: &str| {
        desk.succeed(&format!("run {} --replay mqtt --out {out} {options}", example("record")))
    };
    replay("again", "");
    replay("slower", "--speed 0.5");
    assert!(["again", "slower"].iter().all(|run| desk.summary(run)["digest"] == desk.summary("mqtt")["digest"]));
    assert_eq!(printed(&replay("pairs", "--set window.count=2"), &["total"]), json!([[1.0], [5.0], [9.0]]));
}

#[test]
fn a_program_with_a_kind_of_its_own_has_every_command() {
    let desk = Desk::empty();
    assert!(include_str!("../examples/own_stage.rs").lines().count() < 40);
    let own = |arguments: &[&str]| {
        let output =
            Command::new(example_program("own_stage")).args(arguments).current_dir(desk.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    for transport in ["zenoh", "mqtt"] {
        let lines = own(&["run", &example("own-stage"), "--transport", transport]);
        assert_eq!(printed(&lines, &["total"]), json!([[0.0], [1.0], [3.0]]));
    }
    assert!(own(&["stages", "total"]).contains("| `of` | text | needed | The field to sum. |"));
}

#[test]
fn killed_stages_and_scripts_change_no_output() {
    let text = std::fs::read_to_string(example("windows")).unwrap().replace("count = 12", "count = 30000");
    let script = "[stages.exec]\ninputs = ['window']\ncommand = ['cat']\n[stages.file_sink]\npath = 'rows.jsonl'\ninputs = ['exec']";
    let desk = Desk::with(&text.replace("[stages.stdout]\ninputs = [\"window\"]", script));
    let (straight, rows) = (desk.run("straight", ""), desk.read("rows.jsonl"));
    let mut run = desk.start("killed", "--speed 60000");
    for name in ["window", "exec", "file_sink", "map", "ticks"] {
        std::thread::sleep(std::time::Duration::from_millis(500));
        wait_until("it runs", || run.child(name).inspect(|id| signal(*id, "KILL")).is_some());
    }
    assert_eq!(run.end(), Some(0), "{}", desk.read("killed.log"));
    assert_eq!(
        (&desk.summary("killed")["digest"], &desk.summary("killed")["restarts"]),
        (&straight["digest"], &json!(5))
    );
    assert!(desk.read("rows.jsonl") == rows && rows.lines().count() == 10_000);
}

#[test]
fn a_wrong_expression_key_or_type_is_shown_where_it_stands() {
    let text = std::fs::read_to_string(example("windows")).unwrap();
    for (old, new, expected) in [
        ("celsius >= 19", "n > 1 && celcius >= 19", "pipeline.toml:16:18"),
        ("celsius >= 19", "celsius + 1", "must be true or false"),
        ("mean(celsius)", "mean(key)", "`mean` takes numbers"),
        ("size =", "sise =", "did you mean `size`?"),
    ] {
        let error = Desk::with(&text.replace(old, new)).fail("check pipeline.toml", 2);
        assert!(error.contains(expected), "{error}");
    }
    let source =
        "[stages.mqtt_source]\nbroker = 'hub'\ntopics = ['a']\nformat = 'xml'\nqos = '${QOS:-2}'\nshared = 'a'";
    let error = Desk::with(source).fail("check pipeline.toml", 2);
    assert!(["toml:4:10", "did you mean `share`?", "has 2 errors"].iter().all(|part| error.contains(part)), "{error}");
}

#[test]
#[cfg(all(feature = "kafka", feature = "ros2"))]
fn the_reference_and_the_schema_follow_the_settings() {
    let desk = Desk::empty();
    let is_current = desk.succeed("stages --reference")
        == std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/stages.md")).unwrap();
    assert!(is_current, "run: cargo run --all-features -- stages --reference > docs/stages.md");
    desk.write("schema.json", desk.succeed("stages --schema"));
    desk.python(&format!("schema_fits.py schema.json {}/pipelines", env!("CARGO_MANIFEST_DIR")));
}
