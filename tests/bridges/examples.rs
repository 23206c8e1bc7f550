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
        let output = desk.command("check").arg(&example).env_clear().envs(SERVERS).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_right =
            lacking.map_or(output.status.success(), |(feature, _)| said.contains(&format!("--features {feature}")));
        assert!(is_right, "{}: {said}", example.display());
    }
}
