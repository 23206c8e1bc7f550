//! MQTT 3.1.1.

mod broker;
mod subscription;

pub use broker::{Broker, BrokerAddress, PASSWORD_VARIABLE, client, runtime};
pub(crate) use subscription::Subscription;
