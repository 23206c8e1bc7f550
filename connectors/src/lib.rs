//! Outside systems, a module each, and the live gateway that reads from them.

mod arrivals;
pub mod download;
mod exec;
pub mod home_assistant;
#[cfg(feature = "kafka")]
mod kafka;
mod live;
mod message;
pub mod mlflow;
pub mod mqtt;
mod ros;
pub mod sockets;
pub mod sql;
mod stdin;
pub mod store;
mod unpacking;
mod zenoh;

use flow::plan::Kind;
pub use live::{Discovered, discover};

pub const KINDS: [Kind; 9] = [
    live::KIND,
    home_assistant::KIND,
    Kind::of::<exec::Exec>(),
    Kind::of::<stdin::Stdin>(),
    exec::TRAINER,
    Kind::of::<mqtt::Source>(),
    Kind::of::<mqtt::Sink>(),
    Kind::of::<zenoh::Source>(),
    Kind::of::<zenoh::Sink>(),
];

/// Those of ROS and Kafka that this build has.
pub const BRIDGES: &[Kind] = &[
    Kind::of::<ros::Ros1Source>(),
    Kind::of::<ros::Ros1Sink>(),
    #[cfg(feature = "ros2")]
    Kind::of::<ros::Ros2Source>(),
    #[cfg(feature = "ros2")]
    Kind::of::<ros::Ros2Sink>(),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaSource>(),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaSink>(),
];

/// The kinds that need a cargo feature, each with its name.
pub const OPTIONAL: [(&str, &str); 4] =
    [("kafka_source", "kafka"), ("kafka_sink", "kafka"), ("ros2_source", "ros2"), ("ros2_sink", "ros2")];

/// The algorithms behind all TLS.
#[allow(deprecated, reason = "Zenoh uses it, and a second provider would leave the other clients without a default")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// For clients that are asynchronous. It works only in the thread that waits for it.
pub fn runtime() -> Result<tokio::runtime::Runtime, flow::Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(flow::Error::failed)
}
