//! Topics of ROS 1 and ROS 2, whose messages are read and written by their definitions.

mod catalogue;
mod codec;
mod definition;
mod incoming;
mod one;
mod outgoing;
#[cfg(test)]
mod tests;
#[cfg(feature = "ros2")]
mod two;

use flow::excerpt;
use flow::plan::Fault;

pub use one::{Ros1Sink, Ros1Source};
#[cfg(feature = "ros2")]
pub use two::{Ros2Sink, Ros2Source};

/// A topic's name from the root. `key` is the setting that holds it.
fn topic(name: &str, key: &str) -> Result<String, Fault> {
    let name = name.strip_prefix('/').unwrap_or(name);
    let is_plain =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if name.split('/').all(is_plain) {
        return Ok(format!("/{name}"));
    }
    let message = format!("`{}` is not the name of a ROS topic", excerpt(name, 80));
    Err(Fault::at(&[key], message).hint("a name has letters, digits and `_` between its slashes, as in /drone_1/imu"))
}

/// The setting `topics`, with none twice.
fn topics(names: &[String]) -> Result<Vec<String>, Fault> {
    Fault::unless(!names.is_empty(), "topics", "a list of at least one topic")?;
    let names = names.iter().map(|name| topic(name, "topics"));
    Ok(names.collect::<Result<std::collections::BTreeSet<_>, _>>()?.into_iter().collect())
}
