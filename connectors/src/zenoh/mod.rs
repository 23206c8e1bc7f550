//! Zenoh, as a system that other programs use.

mod session;
mod subscription;

pub(crate) use session::Endpoints;
pub(crate) use subscription::Subscription;
