//! Measurements of the transports.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use serde_json::Value as Json;

use crate::support::{Desk, TINY, free_port, mosquitto, simulated};

fn compare(desk: &Desk, out: &str, options: &str) -> Json {
    assert!(desk.succeed(&format!("compare pipeline.toml --out {out} {options}")).contains("the same predictions"));
    serde_json::from_str(&desk.read(&format!("{out}/compare.json"))).unwrap()
}

fn figure<'a>(comparison: &'a Json, name: &str) -> &'a Json {
    comparison["differences"].as_array().unwrap().iter().find(|row| row["figure"] == name).unwrap()
}

#[test]
fn a_comparison_has_spreads_samples_and_charts_and_its_notebooks_run() {
    let desk = Desk::with(&simulated(1, 4));
    let comparison = compare(&desk, "out", "--repeats 3");
    assert_eq!(
        (&comparison["same_digest"], &comparison["transports"]["mqtt"]),
        (&Json::Bool(true), &desk.summary("out/mqtt-3"))
    );
    let wire = |run: &str| {
        desk.summary(run)["links"]
            .as_array()
            .unwrap()
            .iter()
            .map(|link| link["wire_bytes"].as_f64().unwrap())
            .sum::<f64>()
    };
    let mean = ["out/zenoh-1", "out/zenoh-2", "out/zenoh-3"].map(wire).iter().sum::<f64>() / 3e6;
    assert!((figure(&comparison, "wire, MB")["zenoh"]["mean"].as_f64().unwrap() - mean).abs() < 1e-9);
    assert_eq!(figure(&comparison, "wire, MB")["lower"], "zenoh");
    let links =
        (1..=3).flat_map(|repeat| desk.summary(&format!("out/zenoh-{repeat}"))["links"].as_array().unwrap().clone());
    links.for_each(|link| assert!(link["wire_bytes"].as_u64() > link["payload_bytes"].as_u64(), "{link}"));
    assert!(figure(&comparison, "row to prediction p50, ms")["margin"].is_number());
    assert!(comparison["transports"]["mqtt"]["processes"]["(broker)"]["cpu_seconds"].as_f64().unwrap() > 0.0);
    assert!(comparison["environment"]["libraries"].as_str().unwrap().contains("rumqttd 0."));
    assert!(
        desk.read("out/rtt.svg").starts_with("<svg")
            && desk.read("out/rtt.csv").contains("mqtt,3,presence/filler,presence/preprocessor,")
    );
    assert!(desk.fail("compare pipeline.toml --out out", 2).contains("left as it is"));

    for (notebook, folder) in [("predictions", "out/zenoh-1"), ("paper", "out")] {
        let path = format!("{}/notebooks/{notebook}.ipynb", env!("CARGO_MANIFEST_DIR"));
        let mut jupyter = std::process::Command::new("jupyter-execute");
        let output = jupyter.arg(path).env("MLFLOW_IOT_RUN", desk.path(folder)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// A figure of the links that sent no record twice, since a busy machine makes Zenoh drop some single ones.
fn total(comparison: &Json, transport: &str, key: &str) -> f64 {
    let links = comparison["transports"][transport]["links"].as_array().unwrap().iter();
    links.filter(|link| link["messages"] == link["records"]).map(|link| link[key].as_f64().unwrap()).sum()
}

#[test]
fn every_setting_takes_effect_and_changes_no_prediction() {
    let desk = Desk::with(TINY);
    let settings =
        [("plain", ""), ("tls", "--tls"), ("slow", "--router --delay 20ms"), ("qos", "--qos 1 --router --tls")];
    let [plain, tls, slow, qos] =
        settings.map(|(out, options)| compare(&desk, out, &format!("--repeats 1 --no-batching {options}")));
    let digest = &desk.run("batched", "")["digest"];
    for (name, connections) in [("zenoh", 1.0), ("mqtt", 2.0)] {
        let overhead = |comparison| {
            let total = |key| total(comparison, name, key);
            let frames = total("messages") + total("control_messages");
            (total("wire_bytes") - connections * total("payload_bytes")) / frames
        };
        let link = &plain["transports"][name]["links"][0];
        assert!(link["messages"].as_u64() >= link["records"].as_u64());
        assert!(figure(&slow, "RTT p50, ms")[name]["mean"].as_f64().unwrap() >= 80.0);
        assert!(overhead(&tls) > overhead(&plain) + 10.0, "{name}: {} and {}", overhead(&tls), overhead(&plain));
        assert!(
            [&plain, &tls, &slow, &qos].iter().all(|comparison| comparison["transports"][name]["digest"] == *digest)
        );
    }
    let (wire, payload) = (figure(&slow, "wire, MB")["zenoh"]["mean"].as_f64(), total(&plain, "mqtt", "payload_bytes"));
    assert!(wire.unwrap() * 1e6 > 2.0 * payload, "a router doubles the connections");
}

#[test]
fn wire_bytes_equal_those_counted_by_a_relay() {
    let (desk, port, relay) = (Desk::with(&simulated(2, 6)), free_port(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (_broker, address, (counts, counted)) =
        (mosquitto(&desk, port, "allow_anonymous true"), relay.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        // The first connection only checks the broker, and belongs to no link.
        for (number, near) in relay.incoming().flatten().enumerate() {
            let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let (counts, mut buffer) = (counts.clone(), vec![0; 1 << 16]);
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    while let Ok(length @ 1..) = io::Read::read(&mut from, &mut buffer) {
                        let _ = (
                            counts.send(if number > 0 { length } else { 0 }),
                            io::Write::write_all(&mut to, &buffer[..length]),
                        );
                    }
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    });
    let summary = desk.run("out", &format!("--broker {address}"));
    let reported: f64 =
        summary["links"].as_array().unwrap().iter().map(|link| link["wire_bytes"].as_f64().unwrap()).sum();
    let relayed = counted.try_iter().sum::<usize>() as f64;
    assert!((reported / relayed - 1.0).abs() < 0.01, "{reported} against {relayed}");
}

#[test]
fn the_link_benchmark_finds_the_overhead_that_each_protocol_specifies() {
    let printed = Desk::empty().succeed("bench links --sizes 64,20969,1048576 --seconds 0.05 --json");
    let results = serde_json::from_str::<Json>(&printed).unwrap()["results"].as_array().unwrap().clone();
    assert_eq!(results.len(), 21);
    assert!(
        results.iter().all(|row| row["lost"] == 0
            && row["messages_per_second"].as_f64() > Some(1.0)
            && row["rtt_us"]["p50"].is_u64()),
        "{printed}"
    );
    // A PUBLISH has a type, a length of 1 or 3 bytes, and a topic of 2 + 7. QoS 1 adds an id of 2 and a PUBACK of 4.
    for (way, size, specified) in
        [("tcp", 64, 4.0), ("mqtt-qos0", 64, 11.0), ("mqtt-qos0", 20969, 13.0), ("mqtt-qos1", 64, 17.0)]
    {
        let row = results.iter().find(|row| row["way"] == way && row["size"] == size).unwrap();
        assert!((row["overhead_bytes"].as_f64().unwrap() - specified).abs() < 0.5, "{row}");
    }
}
