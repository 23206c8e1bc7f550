//! PostgreSQL, MySQL and SQLite: a sink, a source and a lookup on one `Database`, with a thin dialect for each.

mod address;
mod batch;
mod cell;
mod database;
mod lookup;
mod mysql;
mod position;
mod postgres;
mod scan;
mod sink;
mod source;
mod sqlite;
mod statement;
mod table;
mod target;
mod tls;

use flow::plan::Kind;

pub const KINDS: [Kind; 3] =
    [Kind::of::<source::SqlSource>(), Kind::of::<sink::SqlSink>(), Kind::of::<lookup::SqlLookup>()];
