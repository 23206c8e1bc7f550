//! Who gets which secret, what a second `deploy` keeps, and what is refused.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use super::{HOSTS, deploy, desk, output};
use crate::support::{Desk, TINY};

const TARGETS: [&str; 4] = ["compose", "kubernetes", "systemd", "home-assistant"];

/// The files of the targets that hold a text. Each must be its owner's alone.
fn holders(desk: &Desk, secret: &str) -> Vec<String> {
    let holds = |path: &PathBuf| std::fs::read_to_string(path).unwrap().contains(secret);
    let name = |path: PathBuf| {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        path.strip_prefix(desk.path("deploy")).unwrap().display().to_string()
    };
    TARGETS.iter().flat_map(|target| desk.files(format!("deploy/{target}"))).filter(holds).map(name).collect()
}

#[test]
fn a_host_gets_its_own_key_and_nobody_gets_the_authority_s() {
    let desk = desk();
    TARGETS.iter().for_each(|target| deploy(&desk, &format!("--to {target}")));
    let key = |path: &str| desk.read(&format!("deploy/certificates/{path}"));
    assert_eq!(holders(&desk, &key("authority.key")), [""; 0]);
    for host in HOSTS {
        let found = holders(&desk, &key(&format!("{host}/key.pem")));
        assert!(
            found.len() >= 3 && found.iter().all(|path| path.contains(host) || path == "compose/.env"),
            "{found:?}"
        );
    }
}

#[test]
fn a_password_goes_only_to_the_hosts_whose_stages_use_it() {
    let desk = desk();
    let sink = "[stages.sql_sink]\ninputs = ['filler']\nurl = '${DATABASE}'\ntable = 'rows'\n\
        [stages.mqtt_sink]\ninputs = ['filler']\nhost = 'trainers'\nbroker = 'mqtt://me:${WORD}@b.test'\ntopic = 'x'";
    desk.write("pipeline.toml", desk.read("pipeline.toml") + sink);
    let variables = [("FILE", "f.csv"), ("DATABASE", "postgres://me:hunter2@db.test/iot"), ("WORD", "sesame")];
    for target in TARGETS {
        let said = output(desk.command(&format!("deploy pipeline.toml --to {target}")).envs(variables));
        assert!(!said.contains("hunter2") && !said.contains("sesame"), "{said}");
    }
    for (secret, host) in [("hunter2", "cloud"), ("sesame", "trainers")] {
        let own = ["compose/@.env", "kubernetes/hosts/@/environment.json", "systemd/@/environment"];
        assert_eq!(holders(&desk, secret), own.map(|path| path.replace('@', host)));
    }
    let shown = desk.command("deploy pipeline.toml --to systemd --set WORD=sesame").envs(variables).output().unwrap();
    assert!(String::from_utf8_lossy(&shown.stderr).contains("`--set WORD` holds a login"));
    output(desk.command("deploy pipeline.toml --to systemd --set seed=2").envs(variables));

    // This password is also in the part of the address that is shown.
    output(desk.command("deploy pipeline.toml --to systemd").envs(variables).env("WORD", "mqtt"));
    let has_word = |host: &&str| desk.read(&format!("deploy/systemd/{host}/environment")).contains("mqtt");
    assert_eq!(Vec::from_iter(HOSTS.into_iter().filter(has_word)), ["trainers"]);

    desk.write("pipeline.toml", desk.read("pipeline.toml").replace("${WORD}", "sesame"));
    let written = desk.command("deploy pipeline.toml --to systemd").envs(variables).output().unwrap();
    assert!(String::from_utf8_lossy(&written.stderr).contains("every host would get the password at `mqtt_sink/"));
    desk.write("pipeline.toml", desk.read("pipeline.toml").replace(":sesame", ""));
    output(desk.command("deploy pipeline.toml --to systemd").envs(variables));
}

#[test]
fn a_second_deploy_keeps_the_folders_that_containers_have_mounted() {
    let desk = Desk::with(TINY);
    desk.write("scripts/a.py", "");
    desk.succeed("deploy pipeline.toml --to compose --include scripts");
    let mounted = std::fs::File::open(desk.path("deploy/compose/pipeline/scripts")).unwrap();
    let before = desk.read("deploy/compose/compose.yaml");
    std::fs::rename(desk.path("scripts/a.py"), desk.path("scripts/b.py")).unwrap();
    desk.succeed("deploy pipeline.toml --to compose --include scripts");
    assert_ne!(mounted.metadata().unwrap().nlink(), 0);
    assert_ne!(desk.read("deploy/compose/compose.yaml"), before);
}

#[test]
fn a_second_deploy_changes_only_the_hosts_that_came_or_went() {
    let desk = desk();
    deploy(&desk, "--to systemd");
    let key = desk.read("deploy/systemd/alder/certificates/key.pem");
    desk.write("deploy/systemd/notes.txt", "mine");
    desk.write("pipeline.toml", desk.read("pipeline.toml").replace("birch", "cedar"));
    deploy(&desk, "--to systemd");
    assert_eq!(desk.read("deploy/systemd/alder/certificates/key.pem"), key);
    assert_eq!(desk.read("deploy/systemd/notes.txt"), "mine");
    assert_eq!(["birch", "cedar"].map(|home| desk.path("deploy/systemd").join(home).exists()), [false, true]);
    let authority = |home: &str| desk.read(&format!("deploy/systemd/{home}/certificates/authority.pem"));
    assert_eq!(authority("alder"), authority("cedar"));
}

#[test]
fn what_could_not_run_is_refused_with_its_cause() {
    let desk = Desk::empty();
    let refused = |pipeline: &str, options: &str, words: &str| {
        desk.write("here/pipeline.toml", pipeline);
        let said = desk.fail(&format!("deploy here/pipeline.toml {options}"), 2);
        assert!(said.contains(words), "{options}: {said}");
    };
    let hosts = |hosts: &str| format!("[hosts]\n{hosts}\n{}", TINY.replace("models = ", "host = 'b'\nmodels = "));
    let two = hosts("a.address = 'a:1'\nb.address = 'b:1'");
    refused(&two, "--to systemd --host c", "there is no host `c`");
    refused(&two, "--to systemd --broker mqtt://b.test", "mqtts://");
    refused(&two, "--to systemd --broker mqtts://b.test --transport zenoh", "Zenoh needs no broker");
    refused(&two, "--to home-assistant", "an add-on runs a home");
    refused(&two, "--to compose --image a\"b", "is no image");
    refused(&hosts("a = {}\nb = {}"), "--to systemd", "the hub `a` has no `address`");
    refused(&hosts("a.address = 'localhost:1'\nb = {}"), "--to compose", "localhost is that container itself");
    refused(&hosts("a.address = 'b:1'\nb = {}"), "--to compose", "would lead to the container `b`");
    refused(&hosts("a.address = '10.99.0.1:1'\nb.address = '10.99.0.2:1'"), "--to compose", "both publish port 1");
    refused(&hosts("a.address = 'x:1'\nb.address = 'x:2'"), "--to kubernetes", "no Service can be called x");
    desk.succeed("deploy here/pipeline.toml --to systemd --out here/deploy");
    refused(&two, "--to systemd --include here", "every host would get the keys");
    refused(&two, "--to compose --include here/deploy/systemd", "every host would get the keys");

    desk.write("variables.toml", "");
    refused(&format!("variables = '../variables.toml'\n{TINY}"), "--to systemd", "move here/../variables.toml there");
    desk.write("here/house.csv", crate::support::log(|minute| Some(minute > 700)));
    let reading = TINY.replace("simulator = { houses = 2, days = 3 }", "data = 'house.csv'");
    refused(&reading, "--to systemd", "the hosts would lack house.csv; name it with --include");
    refused(&reading, "--to kubernetes --include here/house.csv", "a chart holds up to");
    desk.succeed("deploy here/pipeline.toml --to systemd --include here/house.csv");

    desk.write("mine/compose/compose.yaml", "mine");
    refused(TINY, "--to compose --out mine", "was not written by `deploy`");
    assert_eq!(desk.read("mine/compose/compose.yaml"), "mine");
}
