//! MQTT 3.1.1.

mod broker;
mod subscription;

pub use broker::{Access, Broker, BrokerAddress, PASSWORD_VARIABLE, client, runtime};
pub(crate) use subscription::Subscription;
