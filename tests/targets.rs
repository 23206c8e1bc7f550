//! Classes and numbers through the whole pipeline, and models that are not built in.

use serde_json::{Value as Json, json};

use crate::support::{Desk, HOUSE, data};

/// Runs the desk's pipeline on one house, and has Python check all that it leaves.
fn checked_run(desk: &Desk, data: &str, label: &str) -> Json {
    let summary = desk.run("out", &format!("--data {data}"));
    let model = desk.files("out/models/houses").into_iter().rev().nth(1).unwrap().display().to_string();
    desk.succeed(&format!("datasets export pipeline.toml --data {data} --to rows.parquet"));
    desk.succeed(&format!("predict {model} --data {data} --features --to again.parquet"));
    desk.succeed(&format!("export {model} --to model.onnx"));
    desk.python(&format!("targets_agree.py out rows.parquet {label} again.parquet model.onnx"));
    assert_eq!(summary["lost"], 0);
    summary
}

fn figure(json: &Json) -> f64 {
    json.as_f64().unwrap()
}

/// Six days of a simulated heater, whose mode and power follow from the cold.
fn heater() -> String {
    let line = |at: u32| {
        let (cold, time) = (at * 37 % 90, format!("2024-03-{:02} {:02}:{:02}", 1 + at / 144, at / 6 % 24, at % 6 * 10));
        let mode = if at == 700 { "Turbo" } else { ["Off", "Low", "High"][cold as usize / 30] };
        format!("{time},{cold}.5,{mode},{}.25\n", 1000 + 20 * cold + at % 7)
    };
    ["time,cold,mode,watts\n".into()].into_iter().chain((0..6 * 144).map(line)).collect()
}

const HEATER: &str = "[stages.presence]\ndata = 'heater.csv'\nstep = '10m'\nreadings = ['cold']\n";
const MODES: &str = "label = 'mode'\ntarget.classes = ['off', 'low', 'high']\n";
const WATTS: &str = "label = 'watts'\ntarget = 'number'\n";

fn with_heater(settings: &str) -> Desk {
    let desk = Desk::with(&format!("{HEATER}{settings}"));
    desk.write("heater.csv", heater());
    desk
}

#[test]
fn a_head_count_is_predicted_better_than_by_the_clock() {
    let Some(room) = data("uci-room-occupancy") else { return };
    let desk = Desk::with(include_str!("../pipelines/head-count.toml"));
    let summary = checked_run(&desk, &room, "room_occupancy_count");
    assert!(figure(&summary["mcc"]) > figure(&summary["clock_baseline"]["mcc"]) + 0.2, "{}", summary["verdict"]);
    assert!(desk.read("out/report.html").contains("predicted 3"));
}

#[test]
fn the_temperature_an_hour_ahead_beats_same_as_now() {
    let Some(house) = data(HOUSE) else { return };
    let desk = Desk::with(include_str!("../pipelines/temperature.toml"));
    let summary = checked_run(&desk, &house, "temperature");
    assert!(
        summary["verdict"].as_str().unwrap().starts_with("The model beats the same-as-now"),
        "{}",
        summary["verdict"]
    );
    assert!(summary["mcc"].is_null() && !desk.read("out/report.html").contains("MCC"));
}

#[test]
fn words_are_classes_and_an_unknown_one_is_rejected() {
    let desk = with_heater(MODES);
    let summary = checked_run(&desk, "heater.csv", "mode");
    assert!(figure(&summary["mcc"]) > 0.9 && summary["rejected"] == 1, "{}", summary["verdict"]);
    assert!(desk.read("out/rejects.jsonl").contains("`Turbo` is none of the classes off, low, high"));
    assert_eq!(desk.run("mqtt", "--transport mqtt")["digest"], summary["digest"]);
    assert!(
        with_heater("label = 'mode'\ntarget = 'classes'")
            .fail("check pipeline.toml", 2)
            .contains("{ classes = [0, 1, 2] }")
    );
}

#[test]
fn a_number_is_learnt_under_either_rule_of_promotion() {
    for rule in ["challenge", "best_so_far"] {
        let desk = with_heater(&format!("{WATTS}comparator.promote = '{rule}'\ncomparator.keep = 99"));
        let summary = desk.run("out", "");
        assert!(figure(&summary["rmse"]) < 0.2 * figure(&summary["clock_baseline"]["rmse"]), "{}", summary["verdict"]);
    }
}

#[test]
fn init_writes_a_pipeline_for_the_kind_of_label() {
    for (label, target) in [("watts", json!("number")), ("mode", json!({ "classes": ["high", "low", "off", "turbo"] }))]
    {
        let desk = Desk::empty();
        desk.write("heater.csv", heater());
        desk.succeed(&format!("init --from heater.csv --label {label}"));
        let summary = desk.run("out", "");
        assert_eq!(summary["target"], target);
        assert!(summary["verdict"].as_str().unwrap().starts_with("The model beats"), "{}", summary["verdict"]);
    }
}

#[test]
fn train_finds_the_kind_of_label() {
    let desk = with_heater("");
    let train = |options: &str| -> Json {
        serde_json::from_str(&desk.succeed(&format!("train heater.csv --json {options}"))).unwrap()
    };
    // scikit-learn's ridge regression on standardised columns has 2.984.
    assert!((2.97..3.0).contains(&figure(&train("--label watts --model lr")["lr"]["rmse"])));
    assert!(figure(&train("--label mode --model tree")["tree"]["mcc"]) > 0.99);
    assert!(desk.fail("train heater.csv --label mode --target number", 2).contains("holds words"));
}

const OUTSIDE: &str = "trainer.models = ['knn']\nbatcher.folds = 2\ncomparator = { inputs = ['batcher', 'trainer', 'outside'], blend = false }
[stages.outside]\nkind = 'exec_trainer'\ninputs = ['presence/batcher']\ncommand = ['python3', 'train.py']";

#[test]
fn scikit_learn_competes_on_every_target_and_replays_alike() {
    let script = include_str!("../pipelines/scikit-learn.py");
    let desk = Desk::with(include_str!("../pipelines/scikit-learn.toml"));
    desk.write("scikit-learn.py", script);
    let summary = desk.run("zenoh", "");
    assert!(figure(&summary["models"]["extra-trees"]["mcc"]) > 0.2, "{}", summary["models"]);
    assert_eq!(desk.run("mqtt", "--transport mqtt")["digest"], summary["digest"]);

    for (target, label) in [(MODES, "mode"), (WATTS, "watts")] {
        let desk = with_heater(&format!("{target}{OUTSIDE}"));
        desk.write("train.py", script);
        let summary = checked_run(&desk, "heater.csv", label);
        assert_eq!(summary["houses"]["heater"]["model"], "outside");
        assert!(summary["verdict"].as_str().unwrap().starts_with("The model beats"), "{}", summary["verdict"]);
    }
}

#[test]
fn an_outside_trainer_may_decline_but_not_answer_with_nonsense() {
    let desk = with_heater(&format!("{WATTS}{OUTSIDE}"));
    let answer = |answer: Json| desk.write("train.py", format!("import sys\nfor _ in sys.stdin: print('{answer}')"));
    answer(json!("too few rows"));
    assert_eq!(desk.run("declined", "")["houses"]["heater"]["model"], "knn");
    assert_eq!(desk.rounds("declined")[0]["absent"]["outside"], "too few rows");
    answer(json!({ "layers": [{ "weights": [[1]], "biases": [0] }] }));
    assert!(desk.fail("run pipeline.toml --out broken", 1).contains("layer 0 needs"));
}

#[test]
fn a_model_from_a_users_crate_gets_the_whole_command() {
    assert!(include_str!("../examples/own_model.rs").lines().count() < 40);
    let program = crate::support::example_program("own_model");
    let desk = with_heater("label = { name = 'on', from = 'mode', is = 'high' }\ntrainer.models = ['centroid']");
    let own = |arguments: &str| {
        let output =
            std::process::Command::new(&program).args(arguments.split(' ')).current_dir(desk.path("")).output();
        let output = output.expect("the example is missing; `cargo test` without a filter builds it");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    own("run pipeline.toml --out out");
    assert!(figure(&desk.summary("out")["models"]["centroid"]["mcc"]) > 0.7);
    assert_eq!(own("predict out/models/houses/heater --data heater.csv").lines().count(), 1 + 6 * 144);
    desk.write("table.csv", "x,y\n1,0\n9,1\n2,0\n8,1\n");
    assert!(own("train table.csv --label y --folds 2 --model centroid --json").contains("\"mcc\":1.0"));
    assert!(desk.fail("check pipeline.toml", 2).contains("there is no model `centroid`"));
    desk.fail("predict out/models/houses/heater --data heater.csv", 2);
}
