//! Kafka, through librdkafka.

mod cluster;
mod delivery;
mod member;
mod sink;
mod source;

pub use sink::KafkaSink;
pub use source::KafkaSource;

/// Checks a topic's name by Kafka's rule.
fn check_topic(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && name.len() <= 249 && !["", ".", ".."].contains(&name) {
        return Ok(());
    }
    let name = flow::excerpt(name, 80);
    Err(format!("`{name}` is not the name of a Kafka topic, which has up to 249 letters, digits, `.`, `_` and `-`"))
}
