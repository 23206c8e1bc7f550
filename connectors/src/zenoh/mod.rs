//! Zenoh, as a system that other programs use.

mod session;
mod sink;
mod source;
mod subscription;

pub(crate) use session::Endpoints;
pub(crate) use sink::Sink;
pub(crate) use source::Source;
pub(crate) use subscription::Subscription;
