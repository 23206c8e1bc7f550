//! MQTT 3.1.1 and 5.

mod broker;
mod client;
mod publisher;
mod resumption;
mod sink;
mod source;
mod subscription;

pub use broker::{Access, Broker, BrokerAddress, client};
pub(crate) use client::{Incoming, Outgoing, Session, Version};
pub(crate) use publisher::Publisher;
pub(crate) use sink::Sink;
pub(crate) use source::Source;
pub(crate) use subscription::Subscription;

fn at_least_once() -> u8 {
    1
}
