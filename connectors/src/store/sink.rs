//! The `store_sink` kind.
//!
//! A call makes one file for each of its partitions, named after the number of that file's first record. After a crash
//! the same records come again, perhaps in other portions. But a record that was the first of its partition in the
//! lost call is that in its new call too, so every file of the lost call is replaced, and no record is there twice.

use std::collections::BTreeMap;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Schema, Service, Span, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::partition::Partition;
use super::{Azure, Place, S3, Store};

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Parquet,
    Jsonl,
}

/// Writes each record exactly once, into files by time partition. A record without a field `time` is given its own time.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StoreSink {
    /// A folder, `"s3://BUCKET/PREFIX"` or `"az://CONTAINER/PREFIX"`.
    url: String,
    /// The way into S3.
    s3: Option<S3>,
    /// The way into Azure.
    azure: Option<Azure>,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    partition: Partition,
    /// For how long records gather before they are written, unless they fill a file sooner. `"1m"` by default.
    every: Option<Span>,
}

impl Blueprint for StoreSink {
    const NAME: &'static str = "store_sink";
    const ACCESS: &[&str] = &["url", "s3", "azure"];

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let Self { url, s3, azure, format, partition, every } = self;
        let (place, every) = (Place::new(url, s3, azure, site)?, every.unwrap_or(Span::minutes(1)));
        Fault::unless(every <= Span::days(1), "every", "at most a day")?;
        Ok(Operator::service(Sink { place, format, partition, every, schema: site.input(), started: None }))
    }
}

struct Sink {
    place: Place,
    format: Format,
    partition: Partition,
    every: Span,
    schema: Schema,
    /// With the name that tells this stage's files from those of any other stage or run.
    started: Option<(Store, String)>,
}

impl Sink {
    /// The content of a file, unless all of its records are rejected.
    fn content(&self, records: &[&Record], out: &mut Output) -> Result<Option<Vec<u8>>, Error> {
        let (mut columns, mut text) = (datasets::Columns::of(self.schema.clone()), Vec::new());
        let mut reject = |record, reason| out.reject(self.schema.reject(record, reason));
        if let Format::Jsonl = self.format {
            for record in records {
                let Ok(mut fields) = self.schema.fields(record).map_err(|why| reject(record, why)) else { continue };
                fields.entry("time").or_insert_with(|| record.time.to_string().into());
                serde_json::to_writer(&mut text, &fields)?;
                text.push(b'\n');
            }
            return Ok(Some(text).filter(|text| !text.is_empty()));
        }
        records.iter().for_each(|record| columns.widen(record));
        columns.is_timed |= !columns.own().iter().any(|column| column.name == "time");
        let (mut file, mut rows) = (datasets::Parquet::new(text, &columns, &[]).map_err(Error::failed)?, 0);
        for record in records {
            let Ok(row) = columns.fit(record).map_err(|why| reject(record, why)) else { continue };
            file.write(row.into_owned()).map_err(Error::failed)?;
            rows += 1;
        }
        Ok((rows > 0).then_some(file.finish().map_err(Error::failed)?))
    }
}

impl Service for Sink {
    fn start(&mut self, start: Start, _: &Json) -> Result<(), Error> {
        self.started = Some((self.place.open_to_write()?, start.name));
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let (store, name) = self.started.as_ref().ok_or_else(|| Error::failed("it has not been started"))?;
        let mut partitions = BTreeMap::<_, (u64, Vec<&Record>)>::new();
        for (number, record) in (call.first..).zip(&call.records) {
            partitions.entry(self.partition.start(record.time)).or_insert((number, Vec::new())).1.push(record);
        }
        let (mut files, ending) = (Vec::new(), if let Format::Parquet = self.format { "parquet" } else { "jsonl" });
        for (start, (first, records)) in partitions {
            let name = format!("{}/{name}-{first:015}.{ending}", self.partition.folder(start));
            files.extend(self.content(&records, out)?.map(|content| (name, content)));
        }
        // It has worked before, so whatever is wrong now may pass, as a full disk or a server that is starting does.
        self.place.put(store, files).map_err(Error::unavailable)
    }

    fn patience(&self) -> Span {
        self.every
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use flow::{Seed, Time, Type, Value};

    use object_store::path::Path;

    use super::*;
    use crate::store::Home;

    #[test]
    fn lost_calls_that_come_again_in_other_portions_leave_each_record_once() {
        for seed in (0..20).map(Seed) {
            let (folder, random) = (tempfile::tempdir().unwrap(), |name, at: u64| seed.named(name).numbered(at).0);
            let place = Place { url: String::new(), home: Home::Folder(folder.path().into()), prefix: Path::default() };
            let (format, schema) = (Format::Jsonl, Schema::new([("n", Type::Integer)]));
            let mut sink = Sink { place, format, partition: Partition::Day, every: Span::ZERO, schema, started: None };
            sink.start(Start { name: "run".into(), wake: Arc::new(|| ()), tell: Arc::new(drop) }, &Json::Null).unwrap();
            let record = |n: u64| {
                let time = Time(0) + Span::days((random("day", n) % 3) as i64);
                Record::new("".into(), time, vec![Value::Integer(n as i64)])
            };
            let (mut first, mut calls) = (0, 0);
            while first < 30 {
                let end = 30.min(first + 1 + random("size", calls) % 12);
                let records = (first..end).map(record).collect();
                sink.call(&Call { input: 0, first, records, clock: Time(0), is_last: false }, &mut Output::default())
                    .unwrap();
                (first, calls) = (if random("crash", calls) % 2 == 0 { first } else { end }, calls + 1);
            }
            let files = folder.path().read_dir().unwrap().flatten().flat_map(|day| day.path().read_dir()).flatten();
            let text: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
            let mut found: Vec<_> =
                text.lines().map(|line| line.parse::<Json>().unwrap()["n"].as_u64().unwrap()).collect();
            found.sort();
            assert_eq!(found, Vec::from_iter(0..30));
        }
    }
}
