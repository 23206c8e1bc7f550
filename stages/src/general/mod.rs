//! The kinds that work on records of any shape.

mod aggregate;
mod align;
mod dedupe;
mod filter;
mod flatten;
mod join;
mod map;
mod periodic;
mod plain;
mod reshape;
mod route;
mod sides;
mod throttle;
mod window;

use flow::plan::Kind;

pub const KINDS: [Kind; 14] = [
    Kind::of::<map::Map>(),
    Kind::of::<filter::Filter>(),
    Kind::of::<reshape::Select>(),
    Kind::of::<reshape::Rename>(),
    Kind::of::<flatten::Flatten>(),
    Kind::of::<route::Route>(),
    Kind::of::<dedupe::Dedupe>(),
    Kind::of::<throttle::Throttle>(),
    Kind::of::<window::Window>(),
    Kind::of::<join::Join>(),
    Kind::of::<align::Align>(),
    Kind::of::<plain::Merge>(),
    Kind::of::<periodic::Periodic>(),
    Kind::of::<plain::Discard>(),
];
