//! The pipelines in `pipelines/bridges`.

use crate::support::Desk;

/// `check` connects to none of these.
const SERVERS: [(&str, &str); 4] = [
    ("MQTT_URL", "mqtt://127.0.0.1"),
    ("KAFKA_BROKERS", "127.0.0.1:9092"),
    ("ROS_MASTER_URI", "http://127.0.0.1:11311"),
    ("DATABASE_URL", "postgres://me@127.0.0.1/iot"),
];

#[test]
fn each_example_is_sound_or_names_the_feature_that_the_build_lacks() {
    let desk = Desk::empty();
    let examples = desk.files(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/bridges"));
    assert!(!examples.is_empty());
    for example in examples {
        let text = std::fs::read_to_string(&example).unwrap();
        let lacking = [("kafka", cfg!(feature = "kafka")), ("ros2", cfg!(feature = "ros2"))]
            .into_iter()
            .find(|(feature, is_built)| !is_built && text.contains(&format!("needs the feature `{feature}`")));
        let own = Desk::empty();
        own.succeed(&format!("init {}", example.file_stem().unwrap().display()));
        assert_eq!(own.read("pipeline.toml"), text);
        let output = own.command("check pipeline.toml").env_clear().envs(SERVERS).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_right =
            lacking.map_or(output.status.success(), |(feature, _)| said.contains(&format!("--features {feature}")));
        assert!(is_right, "{}: {said}", example.display());
    }
}

#[test]
fn the_drone_gets_only_orders_that_are_fresh_and_whole() {
    let example: toml::Table = include_str!("../../pipelines/bridges/ros1-to-kafka.toml").parse().unwrap();
    let (fields, keep) = (&example["stages"]["orders"]["fields"], &example["stages"]["fresh"]["keep"]);
    let desk = Desk::with(&format!(
        "[stages]\norders = {{ kind = 'file_source', path = 'orders.csv', time = 'at', fields = {fields} }}\n\
         filter = {{ inputs = ['orders'], keep = {keep} }}\n\
         select = {{ inputs = ['filter'], fields = ['x', 'y', 'z'] }}\n\
         file_sink = {{ inputs = ['select'], path = 'sent.jsonl' }}"
    ));
    let orders =
        ["1767225590,1,1,1", "1767225599,,2,2", "1767225599,3,,3", "1767225599,4,4,", ",5,5,5", "1767225599,6,0,6"];
    desk.write(
        "orders.csv",
        format!("at,sent,x,y,z\n{}", orders.map(|own| format!("2026-01-01 00:00,{own}\n")).concat()),
    );
    desk.run("out", "");
    let sent: serde_json::Value = serde_json::from_str(&desk.read("sent.jsonl")).unwrap();
    assert_eq!(["x", "y", "z"].map(|name| sent[name].as_f64()), [6.0, 0.0, 6.0].map(Some));
}
