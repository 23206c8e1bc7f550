//! Who is not let in, and what they are told.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;
use zenoh::Wait;

use super::{Site, placed};
use crate::support::{Started, free_port, wait_until};

/// A second site's `birch`, whose certificate comes from another authority, is kept as `stranger`.
fn with_stranger() -> (Site, u16) {
    let ((site, port), (other, _)) = (Site::on_loopback(), Site::on_loopback());
    for file in ["certificate.pem", "key.pem"] {
        site.desk.write(
            &format!("deploy/certificates/stranger/{file}"),
            other.desk.read(&format!("deploy/certificates/birch/{file}")),
        );
    }
    site.desk.write("deploy/certificates/stranger/authority.pem", site.desk.read("deploy/certificates/authority.pem"));
    (site, port)
}

#[test]
fn the_broker_refuses_a_peer_with_no_certificate_and_confines_a_home_to_its_own_topics() {
    let (site, port) = with_stranger();
    let _cloud = site.start("node", "cloud", "--transport mqtt");
    let client = |program: &str, holder: &str, rest: &str| {
        let identity =
            format!("--cert deploy/certificates/{holder}/certificate.pem --key deploy/certificates/{holder}/key.pem");
        let identity = if holder.is_empty() { "" } else { &identity };
        let words = format!("-h 127.0.0.1 -p {port} --cafile deploy/certificates/authority.pem -q 1 {identity} {rest}");
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(site.desk.path("")).stderr(Stdio::null());
        command
    };
    let sends =
        |holder, topic| client("mosquitto_pub", holder, &format!("-t {topic} -m x")).status().unwrap().success();
    wait_until("the broker listens", || sends("alder", "mlflow-iot/alder/x"));
    // Neither a silent connection nor a refused one keeps others out.
    let _silent = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    let sent = ["", "stranger", "alder", "birch", "trainers"].map(|holder| sends(holder, "mlflow-iot/birch/x"));
    assert_eq!(sent, [false, false, false, true, true]);

    let hears = |holder, filter| {
        let mut reader = Started(
            client("mosquitto_sub", holder, &format!("-t {filter} -C 1 -W 2")).stdout(Stdio::null()).spawn().unwrap(),
        );
        wait_until("it has heard or given up", || {
            sends("trainers", "mlflow-iot/birch/x") && reader.0.try_wait().unwrap().is_some()
        });
        reader.end() == Some(0)
    };
    let heard = [("birch", "mlflow-iot/birch/#"), ("alder", "mlflow-iot/birch/#"), ("alder", "#")]
        .map(|(holder, filter)| hears(holder, filter));
    assert_eq!(heard, [true, false, false]);
    let log = site.log("cloud");
    assert!(
        log.contains("`alder` may use only the topics under mlflow-iot/alder/") && log.contains("no certificates"),
        "{log}"
    );
}

#[test]
fn the_router_refuses_a_peer_with_no_certificate_and_confines_a_home_to_its_own_keys() {
    let (site, port) = with_stranger();
    let _cloud = site.start("node", "cloud", "");
    let open = |holder: &str| {
        let file =
            |name: &str| (!holder.is_empty()).then(|| site.desk.path(format!("deploy/certificates/{holder}/{name}")));
        let config = json!({
            "mode": "client",
            "connect": { "endpoints": [format!("tls/127.0.0.1:{port}")] },
            "scouting": { "multicast": { "enabled": false } },
            "transport": { "link": { "tls": {
                "root_ca_certificate": site.desk.path("deploy/certificates/authority.pem"),
                "enable_mtls": !holder.is_empty(),
                "connect_certificate": file("certificate.pem"),
                "connect_private_key": file("key.pem"),
            } } },
        });
        zenoh::open(zenoh::Config::from_json5(&config.to_string()).unwrap()).wait().ok()
    };
    wait_until("the router listens", || open("alder").is_some());
    assert!(open("").is_none() && open("stranger").is_none());

    let ((hear, heard), [alder, birch, trainers]) =
        (mpsc::channel(), ["alder", "birch", "trainers"].map(|own| open(own).unwrap()));
    let listeners =
        [("alder", &alder, "**"), ("alder", &alder, "mlflow-iot/birch/**"), ("birch", &birch, "mlflow-iot/birch/**")];
    for (name, session, keys) in listeners {
        let hear = hear.clone();
        let note = move |sample: zenoh::sample::Sample| drop(hear.send((name, sample.payload().to_bytes().to_vec())));
        let subscriber = session.declare_subscriber(keys).allowed_origin(zenoh::sample::Locality::Remote);
        subscriber.callback(note).background().wait().unwrap();
    }
    for _ in 0..20 {
        alder.put("mlflow-iot/birch/x", "from alder").wait().unwrap();
        trainers.put("mlflow-iot/birch/x", "from trainers").wait().unwrap();
        std::thread::sleep(Duration::from_millis(50));
    }
    let heard: std::collections::BTreeSet<_> = [heard.recv().unwrap()].into_iter().chain(heard.try_iter()).collect();
    assert_eq!(heard, [("birch", b"from trainers".to_vec())].into());
}

#[test]
fn a_host_whose_plan_or_folder_differs_is_refused_with_the_reason() {
    let (site, _) = Site::on_loopback();
    let _cloud = site.start("node", "cloud", "");
    for (options, part) in [("--set seed=1", "the `seed`"), ("--set batcher.every=6h", "`every` of `batcher`")] {
        let reason = format!("the plan of `alder` differs from that of `cloud` in {part}");
        assert_eq!(site.start("node", "alder", options).end(), Some(2));
        assert!(site.log("alder").contains(&reason) && site.log("cloud").contains(&reason));
    }
    let alder = site.start("node", "alder", "");
    site.wait_for("alder", "Joined the run of `cloud`");
    drop(alder);
    let said = site.desk.fail("node pipeline.toml --host alder --out elsewhere", 2);
    assert!(said.contains("`alder` took part in this run with another folder"), "{said}");
}

#[test]
fn an_unknown_host_and_a_wrong_or_expired_certificate_are_named() {
    let (site, _) = Site::on_loopback();
    let fail = |options: &str| site.desk.fail(&format!("node pipeline.toml {options}"), 2);
    assert!(fail("--host aldr").contains("has no host `aldr`; did you mean `alder`?"));
    assert!(
        fail("--host alder --certificates deploy/certificates/birch").contains("belongs to `birch`, not to `alder`")
    );
    assert!(fail("--host alder --certificates none").contains("there are no certificates in none;"));
    let renew = "x509 -new -subj /CN=alder -key deploy/certificates/alder/key.pem \
                 -days -1 -out deploy/certificates/alder/certificate.pem";
    assert!(
        Command::new("openssl")
            .args(renew.split_whitespace())
            .current_dir(site.desk.path(""))
            .status()
            .unwrap()
            .success()
    );
    assert!(fail("--host alder").contains("deploy/certificates/alder/certificate.pem of `alder` expired on"));
}

#[test]
fn a_wrong_address_and_a_foreign_certificate_are_named() {
    for transport in ["zenoh", "mqtt"] {
        let ((site, port), options) = (with_stranger(), format!("--transport {transport}"));
        let _cloud = site.start("node", "cloud", &options);
        let _birch = site.start("node", "birch", &format!("{options} --certificates deploy/certificates/stranger"));
        site.wait_for("birch", "alert");
        assert!(site.log("birch").contains(&format!("Cannot reach `cloud` at 127.0.0.1:{port}")));
        let wrong = format!("127.0.0.1:{}", free_port());
        site.desk.write("pipeline.toml", placed(&wrong, &wrong));
        let _alder = site.start("node", "alder", &options);
        site.wait_for("alder", &format!("Cannot reach `cloud` at {wrong}"));
        assert!(site.log("alder").contains("refused"));
    }
}

#[test]
fn a_home_that_was_removed_is_not_taken_back_with_its_old_folder() {
    let stages = include_str!("../live.toml").replace("PORT", &free_port().to_string());
    let stages = stages.replace("houses = { a = [\"a/+\"] }", "per_home = true");
    let without = format!("[hosts]\ncloud.address = '127.0.0.1:{}'\nbirch.houses = ['b']\n", free_port());
    let whole = format!("{without}alder.houses = ['a']\n{stages}");
    let site = Site::new(&whole, None);
    let _alder = site.start("node", "alder", "--transport mqtt");
    site.wait_for("alder", "Running");
    for (pipeline, host, said) in [
        (&whole, "alder", "Joined the run"),
        (&format!("{without}{stages}"), "cloud", "the pipeline has no host `alder`"),
        (&whole, "alder", "`alder` was removed from this run"),
    ] {
        site.desk.write("pipeline.toml", pipeline);
        let mut cloud = site.start("node", "cloud", "--transport mqtt");
        site.wait_for(host, said);
        crate::support::signal(cloud.0.id(), "TERM");
        assert_eq!(cloud.end(), Some(0));
    }
}

#[test]
fn a_home_can_change_where_its_sinks_connect_and_not_what_they_write() {
    let stages = include_str!("../live.toml").replace("houses = { a = [\"a/+\"] }", "per_home = true");
    let hosts = format!("[hosts]\ncloud.address = '127.0.0.1:{}'\nalder.houses = ['a']\n", free_port());
    let sink =
        "[stages.mqtt_sink]\ninputs = ['gateway.rows']\nper_home = true\ntopic = 'rows'\nbroker = '127.0.0.1:PORT'";
    let pipeline = format!("{hosts}{stages}{sink}").replace("PORT'", &format!("{}'", free_port()));
    let pipeline = pipeline.replace("PORT", &free_port().to_string());
    let site = Site::new(&pipeline, None);
    for (old, new, said) in [
        ("", "", "Running"),
        ("broker = '", "broker = 'mqtt://me:secret@", "The pipeline has been edited"),
        ("topic = 'rows'", "topic = 'other'", "`mqtt_sink` was different"),
    ] {
        site.desk.write("pipeline.toml", pipeline.replace(old, new));
        let mut alder = site.start("node", "alder", "");
        site.wait_for("alder", said);
        crate::support::signal(alder.0.id(), "TERM");
        alder.end();
    }
}
