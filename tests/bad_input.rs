//! Wrong pipelines, damaged data and odd houses.

use crate::support::{DEFAULT, Desk, PAPER, TINY, is_evening, log};

#[test]
fn a_wrong_pipeline_gets_all_its_errors_with_their_lines() {
    let faults = [
        ("step = \"20m\"", "stpe = \"20m\"", "did you mean `step`?"),
        ("inputs = [\"filler\"]", "inputs = [\"filer\"]", "did you mean `filler`?"),
        ("folds = 2", "folds = 1", "`folds` must be from 2 to 20"),
        ("models = [\"lr\", \"tree\"]", "models = [\"lr\", \"forrest\"]", "did you mean `forest`?"),
        ("keep = 2", "keep = \"two\"", "invalid type"),
    ];
    let desk = Desk::with(&faults.iter().fold(TINY.to_owned(), |text, (right, wrong, _)| text.replace(right, wrong)));
    let errors = desk.fail("run pipeline.toml --out out", 2);
    for (right, _, hint) in faults {
        let line = 1 + TINY.lines().position(|line| line == right).unwrap();
        assert!(errors.contains(hint) && errors.contains(&format!("pipeline.toml:{line}:")), "{errors}");
    }
    assert!(errors.contains("has 5 errors") && !desk.path("out").exists(), "{errors}");
}

#[test]
fn wrong_wiring_features_and_searches_are_explained() {
    for (right, wrong, expected) in [
        ("inputs = [\"gateway\"]", "inputs = [\"gateway\", \"filler\"]", "read from each other"),
        ("inputs = [\"preprocessor\"]", "inputs = [\"filler\"]", "takes examples here"),
        ("kind = \"reading\"", "columns = [\"temprature\"]", "did you mean `temperature`?"),
        ("kind = \"reading\"", "columns = [\"occupancy\"]", "is the label"),
        ("\"tree\"]", "\"tree\"]\ntree = { depth = [2, 0] }", "`depth` of model `tree` is 0"),
        ("\"tree\"]", "\"tree\"]\ntree = { dept = 2 }", "did you mean `depth`?"),
        ("[\"lr\", \"tree\"]", "\"lr\"", "this must be a list"),
        ("keep = 2", "retention_mb = 2", "at the top of the pipeline"),
        ("stages.evaluator", "stages.\"../x\"", "cannot be a name"),
    ] {
        let errors = Desk::with(&TINY.replace(right, wrong)).fail("check pipeline.toml", 2);
        assert!(errors.contains(expected), "{errors}");
    }
}

#[test]
fn data_in_the_place_of_a_pipeline_gets_a_short_answer() {
    let desk = Desk::with(&log(|_| None));
    assert!(desk.fail("check pipeline.toml", 2).lines().count() < 50);
    desk.write("house.csv", desk.read("pipeline.toml"));
    assert!(desk.fail("run house.csv", 2).contains("init --from house.csv"));
}

#[test]
fn a_list_of_values_is_searched_in_each_contest() {
    let desk = Desk::with(&TINY.replace("\"tree\"]", "\"tree\"]\ntree = { min_leaf = [1000, 3] }"));
    desk.run("out", "");
    let contest = desk.rounds("out").into_iter().rfind(|round| round["scores"]["tree"].is_object()).unwrap();
    assert_eq!(contest["scores"]["tree"]["settings"]["tree"]["min_leaf"], 3);
}

#[test]
fn a_malformed_line_is_rejected_and_changes_nothing_else() {
    let (desk, clean) = (Desk::with(DEFAULT), log(|minute| Some(is_evening(minute))));
    let mut lines: Vec<_> = clean.lines().map(String::from).collect();
    let deep = format!("2024-03-01 01:00:00,{}", "[".repeat(100_000));
    let bad = [
        "nonsense".into(),
        "2024-03-01 01:00:00,\"{\"\"temperature\"\": ".into(),
        "2024-13-45 00:00:00,{}".into(),
        deep,
        "x".repeat(3 << 20),
    ];
    lines.splice(60..60, bad);
    desk.write("clean/a.csv", clean);
    desk.write("dirty/a.csv", lines.join("\n"));
    let (clean, dirty) = (desk.run("one", "--data clean"), desk.run("two", "--data dirty"));
    assert_eq!(
        (&dirty["digest"], dirty["rejected"].as_u64(), clean["rejected"].as_u64()),
        (&clean["digest"], Some(5), Some(0))
    );
    assert_eq!(desk.read("two/rejects.jsonl").lines().count(), 5);
    assert!(desk.read("two/rejects.jsonl").contains("nonsense"));
}

#[test]
fn a_file_with_no_usable_line_is_an_error() {
    let desk = Desk::with(DEFAULT);
    for content in ["", "date,info\n", "date,info\nnonsense\n", "a,b\n1,2\n"] {
        desk.write("house.csv", content);
        assert!(desk.fail("run pipeline.toml --data house.csv --out out", 2).contains("house.csv"));
    }
}

#[test]
fn odd_houses_get_a_status_and_harm_no_other() {
    let desk = Desk::with(DEFAULT);
    desk.write("houses/good.csv", log(|minute| Some(is_evening(minute))));
    desk.run("alone", "--data houses");
    desk.write("houses/#+ *$.csv", log(|_| None));
    desk.write("houses/always.csv", log(|_| Some(true)));
    let houses = &desk.run("together", "--data houses --transport mqtt")["houses"];
    let status = |name: &str| (houses[name]["status"].as_str().unwrap(), houses[name]["shared"].as_bool().unwrap());
    assert_eq!(
        ["good", "#+ *$", "always"].map(status),
        [("ok", false), ("no labels", true), ("labels of one class only", true)]
    );

    let answers = |out, house: &str| -> Vec<_> {
        desk.predictions(out)
            .into_iter()
            .filter(|row| row.house == house)
            .map(|row| (row.minute, row.probability, row.predicted))
            .collect()
    };
    assert_eq!(answers("alone", "good"), answers("together", "good"));
    let borrowed = answers("together", "#+ *$");
    let wrong = borrowed.iter().filter(|(minute, _, predicted)| *predicted != is_evening((minute % 1440) as u32));
    assert!(borrowed.len() == 4 * 1440 && wrong.count() < 200);
}

#[test]
fn a_batch_of_one_class_crashes_nothing() {
    let desk = Desk::with(&PAPER.replace("every = 10000", "every = 1000"));
    desk.write("a.csv", log(|minute| Some(is_evening(minute))));
    let (summary, rounds) = (desk.run("out", "--data a.csv"), desk.rounds("out"));
    assert_eq!((summary["restarts"].as_u64(), rounds[0]["occasion"].as_str()), (Some(0), Some("one_class")));
    assert!(summary["mcc"].as_f64().unwrap() > 0.9);
}

#[test]
fn a_folder_that_holds_anything_else_is_never_overwritten() {
    let desk = Desk::with(TINY);
    let summary = desk.run("out", "");
    assert!(desk.fail("run pipeline.toml --out out", 2).contains("finished run"));
    desk.write("notes/todo.txt", "buy milk");
    assert!(desk.fail("run pipeline.toml --out notes", 2).contains("other files"));
    assert_eq!((desk.summary("out"), desk.files("notes").len()), (summary, 1));
}
