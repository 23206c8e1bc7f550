use serde_json::{Value as Json, json};

use super::machine::{self, Machine};
use super::{HOSTS, assert_same_as_run, deploy, desk, items, lacks, output, program, text};
use crate::hosts::network::Network;
use crate::support::{Desk, TINY};

/// The project as Compose understands it.
fn project(desk: &Desk) -> Json {
    let config = output(&mut program(desk, "docker-compose --file deploy/compose/compose.yaml config --format json"));
    // It prints a file that could be read again, with each `$` doubled.
    serde_json::from_str(&config.replace("$$", "$")).unwrap_or_else(|_| panic!("{config}"))
}

fn container(desk: &Desk, project: &Json, name: &str) -> Machine {
    let (service, mut machine) = (&project["services"][name], Machine::new(desk, name));
    assert_eq!(service["user"], "65532:65532");
    machine.folder = text(&service["working_dir"]).into();
    machine.command =
        ["mlflow-iot"].into_iter().chain(items(&service["command"]).map(text)).map(String::from).collect();
    machine.variables = serde_json::from_value(service["environment"].clone()).unwrap_or_default();
    for mount in items(&service["volumes"]).filter(|mount| mount["type"] == "bind") {
        machine.copy(text(&mount["source"]), text(&mount["target"]));
    }
    let known = output(&mut program(desk, "docker-compose --file deploy/compose/compose.yaml config --environment"));
    for secret in items(&service["secrets"]) {
        let variable = text(&project["secrets"][text(&secret["source"])]["environment"]);
        let value = known.split_once(&format!("{variable}=")).unwrap().1.split("\n\n").next().unwrap();
        machine.write(&format!("/run/secrets/{}", text(&secret["target"])), value);
    }
    for (at, host) in HOSTS.iter().enumerate() {
        let aliases = items(&project["services"][host]["networks"]["default"]["aliases"]);
        aliases.for_each(|alias| machine.resolve(text(alias), at));
    }
    machine
}

#[test]
fn the_commands_of_a_project_give_the_results_of_a_plain_run() {
    if lacks("docker-compose") {
        return;
    }
    let desk = desk();
    deploy(&desk, "--to compose");
    let project = project(&desk);
    assert!(HOSTS.iter().all(|host| project["services"][host]["ports"].is_null()));
    machine::run(&HOSTS.map(|host| container(&desk, &project, host)), &Network::new(&HOSTS, 0, 0.0));
    assert_same_as_run(&desk);
}

#[test]
fn only_a_port_that_a_host_elsewhere_dials_is_published() {
    if lacks("docker-compose") {
        return;
    }
    let desk = desk();
    deploy(&desk, "--to compose --host cloud --host trainers");
    let services = &project(&desk)["services"];
    assert_eq!(services["cloud"]["ports"][0]["published"], "7447");
    assert_eq!([&services["trainers"]["ports"], &services["alder"]], [&Json::Null; 2]);
    deploy(&desk, "--to compose --host cloud --broker mqtts://broker.test");
    assert!(project(&desk)["services"]["cloud"]["ports"].is_null());
}

#[test]
fn a_pipeline_without_hosts_is_one_service_that_gets_its_data() {
    if lacks("docker-compose") {
        return;
    }
    let desk = Desk::with(&TINY.replace("simulator = { houses = 2, days = 3 }", ""));
    desk.write("elsewhere/house.csv", crate::support::log(|minute| Some(crate::support::is_evening(minute))));
    desk.succeed("deploy pipeline.toml --to compose --data elsewhere/house.csv");
    let project = project(&desk);
    assert_eq!(project["services"]["main"]["command"][0], json!("run"));
    machine::run(&[container(&desk, &project, "main")], &Network::new(&["main"], 0, 0.0));
    let plain = desk.run("plain", "--data elsewhere/house.csv");
    assert_eq!(desk.summary("main/srv/mlflow-iot/run")["digest"], plain["digest"]);
}
