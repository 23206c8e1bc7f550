//! ROS 1: nodes find each other through a master, and then send messages over TCP.

mod node;
mod sink;
mod source;
mod tcpros;
mod xmlrpc;

use std::time::Duration;

pub use sink::Ros1Sink;
pub use source::Ros1Source;

/// How long another node may take to answer.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);
