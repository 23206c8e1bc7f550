//! The `store_source` kind.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use datasets::{Reading, Shelf};
use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Column, Error, Operator, Time, Type};
use futures_util::TryStreamExt;
use jiff::tz::TimeZone;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Azure, Place, S3, Store, partition};

const PAUSE: Duration = Duration::from_millis(500);

/// Reads the files that are in a store when the run begins, in time order, and then ends.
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
}

impl Blueprint for StoreSource {
    const NAME: &'static str = "store_source";
    const TAKES: Takes = Takes::Nothing;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let Self { url, s3, azure, from, until, time, key, fields } = self;
        let bound = |key, text: Option<String>, open| {
            text.map_or(Ok(open), |text| datasets::read_time(&text, &TimeZone::UTC, None))
                .map_err(|why| Fault::at(&[key], why))
        };
        let span = bound("from", from, Time::START)?..bound("until", until, Time::END)?;
        Fault::unless(!span.is_empty(), "until", "later than `from`")?;
        let plain = Reading::new(fields.into_iter().map(|(name, holds)| Column { name, holds }), None)?;
        let reading = Reading { time: vec![time.unwrap_or("time".into())], key, span: span.clone(), ..plain };
        site.output(reading.schema.clone());
        Ok(Operator::source(reading.source(Objects { place: Place::new(url, s3, azure, site)?, span, store: None })))
    }
}

struct Objects {
    place: Place,
    span: Range<Time>,
    store: Option<Store>,
}

impl Objects {
    /// Tries until the server is there.
    fn persist<T>(&mut self, attempt: impl AsyncFn(&Store, &Place) -> Result<T, Error>) -> Result<T, Error> {
        let store = self.store.take().map_or_else(|| self.place.open(), Ok)?;
        let (store, mut has_told) = (self.store.insert(store), false);
        loop {
            match store.runtime.block_on(attempt(store, &self.place)) {
                Err(Error::Unavailable(cause)) if !std::mem::replace(&mut has_told, true) => {
                    let _ = writeln!(std::io::stderr(), "{cause}; trying again");
                }
                Err(Error::Unavailable(_)) => std::thread::sleep(PAUSE),
                done => return done,
            }
        }
    }
}

impl Shelf for Objects {
    fn list(&mut self) -> Result<Vec<String>, Error> {
        let mut names = self.persist(async |store, place| {
            let is_shown = |path: &Path| {
                let is_hidden = path
                    .prefix_match(&place.prefix)
                    .into_iter()
                    .flatten()
                    .any(|part| part.as_ref().starts_with(['.', '_']));
                !is_hidden && datasets::is_table(path.as_ref().as_ref())
            };
            let name = |object: object_store::ObjectMeta| {
                std::future::ready(Ok(Some(object.location).filter(is_shown).map(String::from)))
            };
            let names = store.objects.list(Some(&place.prefix)).try_filter_map(name).try_collect::<Vec<_>>();
            names.await.map_err(|cause| place.trouble(cause))
        })?;
        if names.is_empty() {
            return Err(Error::failed(format!("{} holds no table", self.place.url)));
        }
        names.retain(|name| {
            let own = partition::span_of(name);
            own.start < self.span.end && self.span.start < own.end
        });
        names.sort();
        Ok(names)
    }

    fn lend(&mut self, name: &str, read: &mut dyn FnMut(&std::path::Path) -> Result<(), Error>) -> Result<(), Error> {
        let path = Path::parse(name).map_err(Error::failed)?;
        let no_room = |cause| Error::failed(format!("cannot copy {name} into TMPDIR: {cause}"));
        let copy = self.persist(async |store, place| {
            let mut copy =
                tempfile::NamedTempFile::with_suffix(path.filename().unwrap_or_default()).map_err(no_room)?;
            let mut chunks = store.objects.get(&path).await.map_err(|cause| place.trouble(cause))?.into_stream();
            while let Some(chunk) = chunks.try_next().await.map_err(|cause| place.trouble(cause))? {
                copy.write_all(&chunk).map_err(no_room)?;
            }
            Ok(copy)
        })?;
        read(copy.path())
            .map_err(|error| Error::Failed(error.to_string().replace(&*copy.path().to_string_lossy(), name)))
    }
}
