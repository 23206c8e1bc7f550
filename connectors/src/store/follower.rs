//! Follows a store as it grows. The last record of each page holds the cursor, and a page is logged at one stroke.

use std::collections::BTreeSet;
use std::time::Duration;

use datasets::Reading;
use flow::plan::Site;
use flow::{
    Effect, Error, Key, Operator, Output, Record, Reject, Schema, Seed, Source, Span, Stage, Start, Time, Type, Value,
    batch,
};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::objects::{Fetched, Objects};
use crate::arrivals::{Arrivals, Feed, Queued};

/// The cursor names every file, and must fit into one batch with its page.
const MAX_FILES: usize = 100_000;
const PAGE_BYTES: usize = batch::USUAL_BYTES / 4;

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// For each file that has been read, a mark of its version and one of its content.
    done: BTreeSet<u64>,
    /// The name and the content's mark of one that has been begun, and how many of its items have been read.
    begun: Option<(String, u64, usize)>,
}

/// A record's cells, or a reject.
type Item = Result<Vec<Value>, Reject>;

pub(super) fn follow(site: &mut Site, objects: Objects, reading: Reading, every: Span) -> Operator {
    let reader = Reader { objects, reading, every, cursor: Cursor::default() };
    site.listen(Schema::new([("item", Type::Bytes), ("cursor", Type::Bytes)]), Queued::new(Follower(Some(reader))));
    Operator::stage(Unpacking)
}

struct Reader {
    objects: Objects,
    reading: Reading,
    every: Span,
    cursor: Cursor,
}

/// The records and rejects of a table. One that cannot be read at all is a single reject.
fn items(reading: &Reading, table: Fetched, name: &str) -> impl Iterator<Item = (Key, Item)> + use<> {
    let (mut source, name) = (Some(reading.clone().source(table)), name.to_owned());
    let next = move || {
        let (own, mut out) = (source.as_mut()?, Output::default());
        match own.next_time(&mut out).and_then(|time| own.send_next(&mut out).map(|()| time)) {
            Ok(Time::END) => source = None,
            Ok(_) => {}
            Err(error) => {
                out.reject(Reject::new(&name, error.to_string(), b""));
                source = None;
            }
        }
        let reject =
            |effect| if let Effect::Reject(reject) = effect { Some((Key::default(), Err(reject))) } else { None };
        let records = out.records.into_iter().map(|(_, record)| (record.key, Ok(record.values)));
        Some(out.effects.into_iter().filter_map(reject).chain(records))
    };
    std::iter::from_fn(next).flatten()
}

impl Reader {
    /// Changes when a file is replaced.
    fn mark(&self, table: &ObjectMeta) -> u64 {
        let version = table.e_tag.clone().unwrap_or_else(|| table.last_modified.to_string());
        Seed(0).named(&self.objects.place.url).named(table.location.as_ref()).named(&version).0
    }

    fn read(&mut self, mark: u64, name: &str, arrivals: &Arrivals) -> Result<(), Error> {
        let Some(table) = self.objects.fetch(name)? else { return Ok(()) };
        // Some writers store the same content twice, as two versions.
        let content = Seed(table.digest).named(&self.objects.place.url).named(name).0;
        if self.cursor.done.contains(&content) {
            self.cursor.done.insert(mark);
            return Ok(());
        }
        let mut count = self.cursor.begun.as_ref().filter(|begun| begun.1 == content).map_or(0, |begun| begun.2);
        let (mut items, mut page, mut bytes) =
            (items(&self.reading, table, name).skip(count).peekable(), Vec::new(), 0);
        while let Some((key, item)) = items.next() {
            let mut record = Record::new(key, Time(0), vec![Value::pack(&item)?, Value::Null]);
            (count, bytes) = (count + 1, bytes + record.weight());
            let is_last = items.peek().is_none();
            if !is_last && page.len() + 1 < batch::MAX_RECORDS && bytes < PAGE_BYTES {
                page.push(record);
                continue;
            }
            self.cursor.begun = (!is_last).then(|| (name.into(), content, count));
            self.cursor.done.extend([mark, content].into_iter().filter(|_| is_last));
            (record.values[1], bytes) = (Value::pack(&self.cursor)?, 0);
            arrivals.send_alone(page.drain(..).chain([record]).collect())?;
        }
        self.cursor.done.insert(mark);
        Ok(())
    }

    fn follow(&mut self, arrivals: &Arrivals) -> Result<(), Error> {
        loop {
            let tables = self.objects.tables()?;
            if tables.len() > MAX_FILES {
                let advice = "set `from`, or move those away that have been read";
                return Err(Error::failed(format!("it cannot follow more than 100,000 files; {advice}")));
            }
            let mut tables: Vec<_> = tables.into_iter().map(|table| (self.mark(&table), table.location)).collect();
            // A server that is starting may list too little, so files are forgotten only when room is needed.
            if self.cursor.done.len() > 2 * MAX_FILES {
                self.cursor.done = &self.cursor.done & &tables.iter().map(|(mark, _)| *mark).collect();
            }
            tables.retain(|(mark, _)| !self.cursor.done.contains(mark));
            tables.sort_by_key(|(_, name)| self.cursor.begun.as_ref().is_none_or(|begun| begun.0 != name.as_ref()));
            tables.iter().try_for_each(|(mark, name)| self.read(*mark, name.as_ref(), arrivals))?;
            std::thread::sleep(Duration::from_micros(self.every.0 as u64));
        }
    }
}

struct Follower(Option<Reader>);

impl Feed for Follower {
    fn start(&mut self, start: Start, last: Option<&Record>, arrivals: Arrivals) -> Result<(), Error> {
        let Some(mut reader) = self.0.take() else { return Ok(()) };
        let stored = last.and_then(|last| last.values.get(1)).map(Value::unpack);
        reader.cursor = stored.transpose()?.unwrap_or_default();
        let (watched, url) = (arrivals.clone(), reader.objects.place.url.clone());
        reader.objects.watch = Box::new(move |cause| {
            watched.set_connected(cause.is_none());
            (start.tell)(cause.map_or_else(|| format!("Following {url}"), |cause| format!("{cause}; trying again")));
        });
        arrivals.spawn(move |arrivals| reader.follow(arrivals));
        Ok(())
    }
}

struct Unpacking;

impl Stage for Unpacking {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        match record.values[0].unpack::<Item>()? {
            Ok(values) => out.send(0, Record { values, ..record }),
            Err(reject) => out.reject(reject),
        }
        Ok(())
    }
}
