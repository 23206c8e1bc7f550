//! One result over every transport.

use crate::support::{Desk, HOUSE, PAPER, TINY, data, free_port, mcc_of, mosquitto};

#[test]
fn the_published_protocol_gives_one_digest_over_zenoh_and_two_brokers() {
    let Some(house) = data(HOUSE) else { return };
    let (desk, port) = (Desk::with(PAPER), free_port());
    let _broker = mosquitto(&desk, port, "allow_anonymous true");
    let ways = [
        ("zenoh", "--transport zenoh".into()),
        ("embedded", "--transport mqtt".into()),
        ("outside", format!("--broker mqtt://127.0.0.1:{port}")),
    ];
    let summaries = ways.map(|(out, way): (_, String)| desk.run(out, &format!("{way} --data {house}")));
    for summary in &summaries {
        let figures = ["rows", "labelled_rows", "positive_rows", "rounds", "lost", "rejected", "restarts"]
            .map(|key| summary[key].as_u64().unwrap());
        assert_eq!(figures, [104_804, 96_109, 6_031, 9, 0, 0, 0]);
        assert_eq!(summary["digest"], summaries[0]["digest"]);
        for link in summary["links"].as_array().unwrap() {
            let figure = |pointer| link.pointer(pointer).unwrap().as_u64().unwrap();
            assert!(figure("/wire_bytes") > figure("/payload_bytes") && figure("/payload_bytes") > 0, "{link}");
            assert!(figure("/rtt_us/p99") >= figure("/rtt_us/p50") && figure("/rtt_us/p50") > 0, "{link}");
        }
    }
    let (rows, mcc) = (desk.predictions("zenoh"), summaries[0]["mcc"].as_f64().unwrap());
    assert_eq!(rows, desk.predictions("outside"));
    assert_eq!(rows.iter().filter(|row| row.label.is_some()).count(), 86_109);
    assert!((mcc - mcc_of(&rows)).abs() < 1e-9 && mcc < 0.15, "{mcc}");
}

#[test]
fn runs_share_a_machine_and_a_broker_and_agree_whatever_their_pace_and_processes() {
    let (desk, port) = (Desk::with(TINY), free_port());
    let _broker = mosquitto(&desk, port, "allow_anonymous true");
    let outside = format!("--broker 127.0.0.1:{port} --speed 200000");
    let ways = [("a", "--speed 200000"), ("b", ""), ("c", &outside), ("d", &outside), ("e", "--transport mqtt")];
    assert_eq!(ways.map(|(out, way)| desk.start(out, way)).map(|mut run| run.end()), [Some(0); 5]);
    assert!(desk.summary("a")["seconds"].as_f64().unwrap() > 3.0 * 86_400.0 / 200_000.0 - 0.1);

    let together = Desk::with(&TINY.replace("inputs = ", "process = \"all\"\ninputs = "));
    let summary = together.run("out", "");
    assert_eq!(summary["links"].as_array().unwrap().len(), 2);
    ways.iter().for_each(|(out, _)| assert_eq!(desk.summary(out)["digest"], summary["digest"], "{out}"));
    assert_ne!(Desk::with(&format!("seed = 7\n{TINY}")).run("out", "")["digest"], summary["digest"]);
}

#[test]
fn an_unreachable_broker_is_named_before_anything_starts() {
    let (desk, silent) = (Desk::with(TINY), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for port in [free_port(), silent.local_addr().unwrap().port()] {
        let error = desk.fail(&format!("run pipeline.toml --broker mqtt://127.0.0.1:{port} --out out"), 1);
        assert!(error.contains(&format!("127.0.0.1:{port}")), "{error}");
        assert!(!desk.path("out").exists());
    }
}
