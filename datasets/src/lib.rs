//! Data on its way in and out: the public sets, the house simulator, the gateway's sources, and tables.

mod autumn;
mod catalogue;
mod cell;
mod folder;
mod gateway;
mod history;
mod input;
mod layout;
mod line_source;
mod mapping;
mod messages;
mod notation;
mod preview;
mod proposal;
mod reader;
mod records;
mod replay;
mod retime;
pub mod riot;
mod rows;
mod samples;
mod shallow;
mod shaping;
mod simulator;
mod sorting;
mod spool;
mod stamp;
mod street;
mod survey;
mod table;
mod training;
mod writer;

use flow::plan::Kind;
use mapping::slug;
use rows::{Readings, Rows};

pub use catalogue::{CATALOGUE, Dataset};
pub use cell::Decimal;
pub use gateway::{BY_HOMES, KIND as GATEWAY};
pub use history::History;
pub use layout::{Files, Layout};
pub use mapping::{Channel, Devices, Field, Name, Names, OWN_ENTITIES};
pub use proposal::{Proposal, Wishes};
pub use records::{Reading, Shelf, is_table};
pub use retime::{AHEAD, time_in};
pub use shallow::Shallow;
pub use shaping::{Label, Shapes, Shaping};
pub use stamp::{Dates, time as read_time};
pub use training::Table;
pub use writer::{Columns, Parquet, TableWriter, csv_of};

/// The sources and sinks of files and standard streams, and the stage that reads times.
pub const KINDS: [Kind; 6] = [
    Kind::of::<retime::Retime>(),
    Kind::of::<records::FileSource>(),
    Kind::of::<line_source::LineSource>(),
    Kind::of::<riot::RiotSource>(),
    Kind::of::<writer::FileSink>(),
    STDOUT,
];
pub const STDOUT: Kind = Kind::of::<writer::Stdout>();

/// An error about a file, which names it.
fn failure(path: &std::path::Path, cause: impl std::fmt::Display) -> flow::Error {
    flow::Error::failed(format!("{}: {cause}", path.display()))
}

#[cfg(test)]
fn file_with(content: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, cases, ..Default::default() }
}
