//! Data on its way in and out: the public sets, the house simulator, the gateway's sources, and tables.

mod catalogue;
mod cell;
mod gateway;
mod layout;
mod lines;
mod mapping;
mod messages;
mod replay;
mod rows;
mod shaping;
mod simulator;
mod table;
mod writer;

pub use catalogue::{CATALOGUE, Dataset};
pub use cell::time as read_time;
pub use gateway::KIND as GATEWAY;
pub use mapping::{Channel, Field, Name, Names, OWN_ENTITIES, flag, is_blank, slug};
pub use rows::{Readings, Rows};
pub use shaping::{Label, Shapes, Shaping};
pub use table::Table;
pub use writer::{TableWriter, csv_of};

/// An error about a file, which names it.
fn failure(path: &std::path::Path, cause: impl std::fmt::Display) -> flow::Error {
    flow::Error::failed(format!("{}: {cause}", path.display()))
}
