//! What `deploy` writes, checked by each target's own tools, and then run in namespaces as that target would run it.

mod compose;
mod folder;
mod home_assistant;
mod kubernetes;
mod machine;
mod systemd;

use std::process::Command;

use serde_json::Value as Json;

use crate::support::{Desk, TINY, skip};

const HOSTS: [&str; 4] = ["cloud", "trainers", "alder", "birch"];
/// Would be changed by any target in which it is not quoted well.
const AWKWARD: &str = r#"a b'"\n $$ $HOME $(HOME) `x` %h {{ . }} #;é"#;

const COMPOSITE: &str = "description = 'Stores its input twice'
[stages]
first = { kind = 'file_sink', inputs = ['input'], path = 'first.csv' }
second = { kind = 'file_sink', inputs = ['input'], path = '${FILE}' }
";

/// The tiny pipeline on four hosts. It takes a composite, a file of variables, a setting and a variable.
fn desk() -> Desk {
    let top = "variables = 'variables.toml'
        hosts.cloud.address = 'hub:7447'
        hosts.trainers.address = 'trainers:7447'
        hosts.alder.houses = ['simulated-02']
        hosts.birch.houses = ['simulated-01']
        [stages.keep]
        kind = 'my $parts 100%/keep.toml'
        inputs = ['filler']\n";
    let stages = TINY.replace("step = ", "per_home = true\nstep = ").replace("folds = 2", "folds = '${FOLDS}'");
    let desk = Desk::with(&(top.to_owned() + stages.replace("models = ", "host = 'trainers'\nmodels = ").as_str()));
    desk.write("variables.toml", "FOLDS = 2");
    desk.write("my $parts 100%/keep.toml", COMPOSITE);
    desk
}

fn deploy(desk: &Desk, options: &str) {
    let mut command = desk.command(&format!("deploy pipeline.toml {options}"));
    output(command.arg(format!("--set=keep.first.path=1{AWKWARD}.csv")).env("FILE", format!("2{AWKWARD}.csv")));
}

/// Checks that the hub's machine has the results of a plain `run`.
fn assert_same_as_run(desk: &Desk) {
    output(desk.command("run pipeline.toml --out plain").env("FILE", "second.csv"));
    let (plain, hub) = (desk.summary("plain"), desk.summary("cloud/srv/mlflow-iot/run"));
    assert!(plain["rounds"].as_u64() > Some(0) && plain["digest"].is_string());
    assert_eq!(hub["digest"], plain["digest"]);
    for number in [1, 2] {
        assert_eq!(desk.read(&format!("cloud/srv/mlflow-iot/{number}{AWKWARD}.csv")), desk.read("first.csv"));
    }
}

/// Expects success, and gives all that was printed.
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{command:?}: {said}");
    said
}

/// Another program, with arguments that are separated by spaces, and with the desk as its home.
fn program(desk: &Desk, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(desk.path("")).env("HOME", desk.path(""));
    command
}

fn lacks(program: &str) -> bool {
    let is_missing = !std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|own| own.join(program).exists());
    if is_missing {
        skip(&format!("install {program}, as ./test does through micromamba"));
    }
    is_missing
}

fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_else(|| panic!("{json} is no text"))
}

fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

#[test]
fn the_release_workflow_and_the_scripts_pass_their_linters() {
    if lacks("actionlint") || lacks("shellcheck") {
        return;
    }
    let desk = desk();
    output(program(&desk, "actionlint .github/workflows/release.yml").current_dir(env!("CARGO_MANIFEST_DIR")));
    ["systemd", "home-assistant"].iter().for_each(|target| deploy(&desk, &format!("--to {target}")));
    // SC2016 is about the `$` that the awkward text has in single quotes.
    let scripts = "deploy/systemd/cloud/install.sh deploy/home-assistant/mlflow_iot_pipeline_alder/files/run.sh";
    output(&mut program(&desk, &format!("shellcheck --exclude SC2016 {scripts}")));
}
