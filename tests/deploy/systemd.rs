use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::machine::{self, Machine};
use super::{HOSTS, assert_same_as_run, deploy, desk, output, program};
use crate::hosts::network::Network;
use crate::support::{Desk, Started};

const CREDENTIALS: &str = "/run/credentials/unit";

/// Installs a host's folder, and does what systemd would with the unit.
pub fn install(desk: &Desk, host: &str) -> Machine {
    let mut machine = Machine::new(desk, host);
    output(program(desk, &format!("sh deploy/systemd/{host}/install.sh")).env("DESTDIR", &machine.root));
    let unit = format!("{host}/etc/systemd/system/mlflow-iot-pipeline-{host}.service");
    let mut verify = program(desk, &format!("systemd-analyze verify --man=no --generators=no {unit}"));
    assert_eq!(output(&mut verify), "");

    // The unit as systemd has read it.
    let dump = output(verify.env("SYSTEMD_LOG_LEVEL", "debug"));
    let values = |key: &'static str| dump.lines().filter_map(move |line| line.trim_start().strip_prefix(key));
    machine.folder = values("WorkingDirectory: ").next().unwrap().into();
    for mount in values("BindReadOnlyPaths: ") {
        let mut paths = mount.split(':');
        machine.copy(machine.path(paths.next().unwrap()), paths.next().unwrap());
    }
    for credential in desk.read(&unit).lines().filter_map(|line| line.strip_prefix("LoadCredential=")) {
        let (name, source) = credential.split_once(':').unwrap();
        machine.copy(machine.path(source), &format!("{CREDENTIALS}/{name}"));
    }
    // systemd reads double quotes in a file of variables as a shell does.
    let (environment, script) = (values("EnvironmentFile: ").next().unwrap(), r#"set -a; . "$0"; exec "$@""#);
    let words = shlex::split(values("Command Line: ").next().unwrap()).unwrap().into_iter();
    let words = words.map(|word| word.replace("${CREDENTIALS_DIRECTORY}", CREDENTIALS).replace("$$", "$"));
    machine.command = ["sh", "-c", script, environment].map(String::from).into_iter().chain(words).collect();
    machine
}

#[test]
fn units_give_the_results_of_a_plain_run_through_a_mosquitto_that_confines_homes() {
    let (desk, network) = (desk(), Network::new(&[&HOSTS[..], &["broker"]].concat(), 0, 0.0));
    deploy(&desk, "--to systemd --broker mqtts://broker.test");
    let mut broker = Machine::new(&desk, "broker");
    broker.copy(desk.path("deploy/mosquitto"), "/etc/mosquitto/mlflow-iot");
    // The namespace has one user.
    broker.write("/etc/passwd", "root:x:0:0::/:\n");
    broker.write(
        "/etc/mosquitto/own.conf",
        "user root\n".to_owned() + desk.read("deploy/mosquitto/mosquitto.conf").as_str(),
    );
    broker.command = ["mosquitto", "-c", "/etc/mosquitto/own.conf"].map(String::from).into();
    let _broker = broker.start(&network);
    let machines = HOSTS.map(|host| install(&desk, host));
    machines.iter().for_each(|machine| machine.resolve("broker.test", HOSTS.len()));
    machine::run(&machines, &network);
    assert_same_as_run(&desk);

    let client = |host: usize, line: &str| {
        let place = format!("-h broker.test -p 8883 -V 5 -q 1 --cafile {CREDENTIALS}/authority.pem");
        let line = format!("{line} {place}").replace("OWN", "--cert @/certificate.pem --key @/key.pem");
        machines[host].inside(&network, &line.replace('@', CREDENTIALS).split(' ').collect::<Vec<_>>())
    };
    let publish = |host, topic: &str| output(&mut client(host, &format!("mosquitto_pub OWN -r -m x -t {topic}")));
    assert!(!client(2, "mosquitto_pub -m x -t mlflow-iot/alder/x").output().unwrap().status.success());
    assert!(publish(2, "mlflow-iot/birch/x").contains("Not authorized"));
    assert_eq!([publish(0, "mlflow-iot/birch/x"), publish(2, "mlflow-iot/alder/x")], [""; 2]);
    let listener = client(2, "mosquitto_sub OWN -F %t -t mlflow-iot/+/x").stdout(Stdio::piped()).spawn();
    let mut listener = Started(listener.unwrap());
    let mut heard = BufReader::new(listener.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(heard.next().unwrap(), "mlflow-iot/alder/x");
    ["birch", "alder"].iter().for_each(|home| drop(publish(0, &format!("mlflow-iot/{home}/x"))));
    assert_eq!(heard.next().unwrap(), "mlflow-iot/alder/x");
}
