use std::process::Stdio;

use serde_json::json;

use super::machine::{self, Machine};
use super::{HOSTS, assert_same_as_run, deploy, desk, output, program, systemd};
use crate::hosts::network::Network;
use crate::support::{Desk, Started, signal, wait_until};

/// Checks an add-on's configuration, and does what its Dockerfile and the Supervisor would.
fn install(desk: &Desk, host: &str, slug: &str) -> Machine {
    let (folder, mut machine) = (format!("deploy/home-assistant/{slug}"), Machine::new(desk, host));
    let data = desk.python(&format!("add_on_fits.py {folder}/config.yaml"));
    machine.write(&format!("{}/options.json", data.trim()), json!({ "environment": [] }).to_string());
    for line in desk.read(&format!("{folder}/Dockerfile")).lines() {
        if let Some((source, target)) = line.strip_prefix("COPY ").and_then(|paths| paths.split_once(' ')) {
            machine.copy(desk.path(&folder).join(source), target);
        } else if let Some(command) = line.strip_prefix("ENTRYPOINT ") {
            machine.command = serde_json::from_str(command).unwrap();
        }
    }
    machine
}

#[test]
fn add_ons_in_the_homes_and_units_elsewhere_give_the_results_of_a_plain_run() {
    let desk = desk();
    deploy(&desk, "--to home-assistant");
    deploy(&desk, "--to systemd --host cloud --host trainers");
    let machines = HOSTS.map(|host| match host {
        "cloud" | "trainers" => systemd::install(&desk, host),
        _ => install(&desk, host, &format!("mlflow_iot_pipeline_{host}")),
    });
    for machine in &machines {
        machine.resolve("hub", 0);
        machine.resolve("trainers", 1);
    }
    machine::run(&machines, &Network::new(&["cloud", "trainers", "alder!", "birch!"], 0, 0.0));
    assert_same_as_run(&desk);
}

#[test]
fn a_home_s_add_on_logs_in_as_the_supervisor_or_its_options_say() {
    const PASSWORD: &str = "a:b@c/d'$e%";
    let (desk, network) = (Desk::with(include_str!("../../pipelines/home.toml")), Network::new(&["home"], 0, 0.0));
    output(desk.command("deploy pipeline.toml --to home-assistant").env_remove("MQTT_URL"));
    let mut home = install(&desk, "home", "mlflow_iot_pipeline");
    home.write("/etc/hosts", "127.0.0.1 localhost supervisor core-mosquitto\n");
    home.variables.insert("SUPERVISOR_TOKEN".into(), "token".into());
    let start = |line: &str| {
        let mut server = network.on("home", &program(&desk, line));
        Started(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    };
    output(&mut program(&desk, &format!("mosquitto_passwd -c -b passwords addons {PASSWORD}")));
    desk.write("mosquitto.conf", "user root\nlistener 1883 127.0.0.1\npassword_file passwords\n");
    let _broker = start("mosquitto -c mosquitto.conf");
    let listen = |option: &str| {
        let line = format!("mosquitto_sub -h 127.0.0.1 -u addons -P {PASSWORD} -t homeassistant/# -W 1 {option}");
        network.on("home", &program(&desk, &line)).output().unwrap().stdout
    };
    let comes_online = |home: &Machine| {
        let mut add_on = home.start(&network);
        wait_until("the add-on announces itself", || {
            assert!(add_on.0.try_wait().unwrap().is_none());
            !listen("-C 1").is_empty()
        });
        signal(add_on.0.id(), "TERM");
        assert_eq!(add_on.end(), Some(0));
        listen("--remove-retained");
        assert!(listen("-C 1").is_empty());
    };

    // A file that an earlier build brought goes, and the user's own stays.
    for (name, content) in [(".shipped", "./dropped.toml\0"), ("dropped.toml", ""), ("own.csv", "")] {
        home.write(&format!("/srv/mlflow-iot/{name}"), content);
    }
    assert_eq!(home.start(&network).end(), Some(1));
    assert!(!home.path("/srv/mlflow-iot/dropped.toml").exists() && home.path("/srv/mlflow-iot/own.csv").exists());
    assert!(desk.read("home/log").contains("Home Assistant has no MQTT broker"));
    let service = json!({ "host": "core-mosquitto", "port": 1883, "username": "addons", "password": PASSWORD });
    desk.write("supervisor/services/mqtt", json!({ "result": "ok", "data": service }).to_string());
    let supervisor = start("python3 -m http.server 80 --bind 127.0.0.1 --directory supervisor");
    wait_until("it answers", || home.passes(&network, &["wget", "-qO-", "http://127.0.0.1/services/mqtt"]));
    comes_online(&home);

    drop(supervisor);
    std::fs::remove_dir_all(home.path("/srv/mlflow-iot/run")).unwrap();
    let own = json!({ "name": "MQTT_URL", "value": "mqtt://addons:a:b%40c%2Fd'$e%25@localhost" });
    home.write("/srv/mlflow-iot/options.json", json!({ "environment": [own] }).to_string());
    comes_online(&home);
}
