//! The SQL connectors on each kind of database.

use super::conformance::{check_sink, check_source};
use super::databases::{Database, Flavour};

/// A module of tests for each kind of database.
macro_rules! on_each_database {
    ($($test:ident),* $(,)?) => {
        on_each_database!(postgres, Postgres: $($test)*);
        on_each_database!(mariadb, Maria: $($test)*);
        on_each_database!(sqlite, Sqlite: $($test)*);
    };
    ($module:ident, $flavour:ident: $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(super::Flavour::$flavour);
            })*
        }
    };
}

on_each_database!(the_source_conforms, the_sink_conforms);

fn the_source_conforms(flavour: Flavour) {
    check_source(&mut Database::with_readings(flavour));
}

fn the_sink_conforms(flavour: Flavour) {
    check_sink(&mut Database::with_readings(flavour));
}
