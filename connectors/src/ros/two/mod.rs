//! ROS 2: topics of DDS, named as its nodes name them.

mod domain;
mod sink;
mod source;

pub use sink::Ros2Sink;
pub use source::Ros2Source;
