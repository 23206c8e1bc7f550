//! Runs that earlier builds stopped half way, one for each format version. Their data is simulated.

use std::path::Path;

use crate::support::Desk;

fn copy_of(version: &str) -> Desk {
    let (desk, stored) = (Desk::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(version));
    for file in desk.files(&stored) {
        desk.write(file.strip_prefix(&stored).unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());
    }
    desk
}

#[test]
fn a_run_of_version_1_opens_whole_and_goes_on() {
    let desk = copy_of("1");
    desk.succeed("report out");
    let (before, rounds) = (desk.predictions("out"), desk.rounds("out"));
    assert_eq!(
        (before.len(), rounds.len(), desk.summary("out")["digest"].as_str()),
        (144, 6, Some("32521c503cf3af1579c73437e6f0b3ac"))
    );
    desk.succeed("export out/models/shared --to shared.onnx");

    let (summary, fresh) = (desk.run("out", ""), desk.run("fresh", ""));
    assert!(["rows", "rounds", "lost"].iter().all(|key| summary[key] == fresh[key]));
    assert!(desk.predictions("out").starts_with(&before) && desk.rounds("out").starts_with(&rounds));
}

#[test]
fn a_newer_format_is_refused_by_its_number() {
    let desk = copy_of("1");
    let [model, log] = ["out/models/shared", "out/results"].map(|folder| desk.files(folder).pop().unwrap());
    let checkpoint = desk.path("out/state/0/filler/checkpoint");
    for (file, command, status) in [
        (model, "export out/models/shared --to x.onnx", 2),
        (log, "report out", 1),
        (checkpoint, "run pipeline.toml --out out", 1),
    ] {
        let whole = std::fs::read(&file).unwrap();
        let newer = flow::format::Format { name: "", magic: *whole.first_chunk().unwrap(), version: 99 };
        std::fs::write(&file, newer.seal(&0).unwrap()).unwrap();
        assert!(desk.fail(command, status).contains("format version 99"));
        std::fs::write(&file, whole).unwrap();
    }
    desk.write("out/plan.json", r#"{ "format": 99 }"#);
    assert!(desk.fail("report out", 1).contains("format version 99"));
}
