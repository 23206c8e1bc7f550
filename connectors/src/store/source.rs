//! The `store_source` kind.

use std::collections::BTreeMap;
use std::path::Path;

use datasets::{Reading, Shelf};
use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Column, Error, Operator, Span, Time, Type};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::objects::Objects;
use super::{Azure, Place, S3, follower};

/// Reads the files that are in a store when the run begins, in time order, or follows the store as it grows.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StoreSource {
    /// A folder, `"s3://BUCKET/PREFIX"` or `"az://CONTAINER/PREFIX"`. Its files are in any format of a `file_source`.
    url: String,
    /// The way into S3.
    s3: Option<S3>,
    /// The way into Azure.
    azure: Option<Azure>,
    /// The first time to read, such as `"2024-01-31"`. Without an offset it is in UTC.
    from: Option<String>,
    /// The first time not to read.
    until: Option<String>,
    /// The field with each row's time. `"time"` by default.
    time: Option<String>,
    /// The field with each row's key.
    key: Option<String>,
    /// The fields that later stages need to know, with their types. The others travel along.
    #[serde(default)]
    fields: BTreeMap<String, Type>,
    /// Whether to go on with each file that appears or changes. A record's time is then when it was read.
    #[serde(default)]
    follow: bool,
    /// How often to look for such files. `"10s"` by default.
    every: Option<Span>,
}

impl Blueprint for StoreSource {
    const NAME: &'static str = "store_source";
    const TAKES: Takes = Takes::Nothing;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let Self { url, s3, azure, from, until, time, key, fields, follow, every } = self;
        let bound = |key, text: Option<String>, open| {
            text.map_or(Ok(open), |text| datasets::read_time(&text, &TimeZone::UTC, None))
                .map_err(|why| Fault::at(&[key], why))
        };
        let span = bound("from", from, Time::START)?..bound("until", until, Time::END)?;
        Fault::unless(!span.is_empty(), "until", "later than `from`")?;
        let plain = Reading::new(fields.into_iter().map(|(name, holds)| Column { name, holds }), None)?;
        let is_timed = !follow || span != (Time::START..Time::END);
        let time = Vec::from_iter(time.or(is_timed.then(|| "time".into())));
        let reading = Reading { time, key, span: span.clone(), ..plain };
        Fault::unless(
            every.is_none_or(|every| follow && every > Span::ZERO),
            "every",
            "above zero, and go with `follow`",
        )?;
        site.output(reading.schema.clone());
        let objects = Objects::new(Place::new(url, s3, azure, site)?, span);
        Ok(match follow {
            true => follower::follow(site, objects, reading, every.unwrap_or(Span::seconds(10))),
            false => Operator::source(reading.source(objects)),
        })
    }
}

impl Shelf for Objects {
    fn list(&mut self) -> Result<Vec<String>, Error> {
        let names: Vec<_> = self.tables()?.into_iter().map(|table| table.location.into()).collect();
        if names.is_empty() {
            let times = if self.span == (Time::START..Time::END) { "" } else { " for the times to read" };
            return Err(Error::Refused(format!("{} holds no table{times}", self.place.url)));
        }
        Ok(names)
    }

    fn lend(&mut self, name: &str, read: &mut dyn FnMut(&Path) -> Result<(), Error>) -> Result<(), Error> {
        self.fetch(name)?
            .ok_or_else(|| Error::failed(format!("{name} is gone from {}", self.place.url)))?
            .lend(name, read)
    }
}
