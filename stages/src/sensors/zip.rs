//! Gathers files into archives.

use std::io::{Cursor, Write};

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Key, Operator, Output, Record, Span, Stage, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::blob::{self, Packer, Packing};

/// An archive takes no further file once it holds this much.
const FULL: usize = 8 << 20;

/// Packs records as the files of ZIP archives, and sends each archive as a `name` and a `content`. A record with those
/// two fields is such a file already. A name that comes again starts a new archive.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Zip {
    /// The most files in an archive. It also ends at 8 MB.
    count: usize,
    /// How long after its first file an archive is sent at the latest.
    within: Span,
    /// What the archives' names start with. The time and a number follow.
    prefix: String,
    #[serde(flatten)]
    packing: Packing,
}

impl Default for Zip {
    fn default() -> Self {
        Self { count: 100, within: Span::minutes(1), prefix: String::new(), packing: Packing::default() }
    }
}

struct Zipping(Zip, Packer);

#[derive(Default, Serialize, Deserialize)]
struct State {
    files: Vec<(String, Time, ByteBuf)>,
    bytes: usize,
    archives: u64,
}

impl Blueprint for Zip {
    const NAME: &str = "zip";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless((1..=10_000).contains(&self.count), "count", "from 1 to 10,000")?;
        Fault::unless(self.within > Span::ZERO, "within", "above zero")?;
        site.port(blob::PORT, blob::schema());
        let packer = self.packing.packer(site.input())?;
        Ok(Operator::stage(Zipping(self, packer)))
    }
}

/// In UTC. The format knows none before 1980.
fn date(time: Time) -> DateTime {
    let civil = jiff::tz::Offset::UTC.to_datetime(time.timestamp());
    let [month, day, hour, minute, second] =
        [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()].map(i8::unsigned_abs);
    DateTime::from_date_and_time(civil.year().unsigned_abs(), month, day, hour, minute, second).unwrap_or_default()
}

impl Zipping {
    fn due(&self, state: &State) -> Option<Time> {
        state.files.first().map(|(_, first, _)| *first + self.0.within)
    }

    fn send(&self, state: &mut State, time: Time, out: &mut Output) -> Result<(), Error> {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
        for (name, time, content) in state.files.drain(..) {
            archive.start_file(name, options.last_modified_time(date(time))).map_err(Error::failed)?;
            archive.write_all(&content).map_err(Error::failed)?;
        }
        let name =
            format!("{}{}-{:06}.zip", self.0.prefix, time.timestamp().strftime("%Y%m%dT%H%M%SZ"), state.archives);
        out.send(0, blob::record(Key::default(), time, &name, archive.finish().map_err(Error::failed)?.into_inner()));
        (state.bytes, state.archives) = (0, state.archives + 1);
        Ok(())
    }
}

impl Stage for Zipping {
    type State = State;

    fn record(&self, state: &mut State, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        self.watermark(state, record.time, out)?;
        let (name, content) = match self.1.pack(&record) {
            Ok(file) => file,
            Err(reject) => {
                out.reject(reject);
                return Ok(());
            }
        };
        if state.files.iter().any(|(other, ..)| *other == name) {
            self.send(state, record.time, out)?;
        }
        state.bytes += content.len();
        state.files.push((name, record.time, content.to_vec().into()));
        if state.files.len() >= self.0.count || state.bytes >= FULL {
            self.send(state, record.time, out)?;
        }
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        self.due(state).filter(|due| *due <= time).map_or(Ok(()), |due| self.send(state, due, out)).map(|()| time)
    }

    fn holds(&self, state: &State) -> Option<Time> {
        Some(self.due(state).unwrap_or(Time::END))
    }

    /// An edit neither loses the files that wait, nor uses a name again.
    fn carry(&self, _: State, latest: State) -> State {
        latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{conform, minute};

    #[test]
    fn an_archive_ends_when_it_is_full_or_old_or_a_name_comes_again() {
        let zip = Zip { count: 3, within: Span::minutes(5), ..Zip::default() };
        let packer = zip.packing.packer(blob::schema()).unwrap();
        let files = [(0, "a"), (1, "b"), (1, "c"), (2, "d"), (3, "d"), (8, "e"), (9, "../f")];
        let records = files.map(|(at, name)| (0, blob::record(Key::default(), minute(at), name, name.as_bytes())));
        let listing = |record: &Record| {
            let flow::Value::Bytes(bytes) = &record.values[1] else { panic!() };
            (record.time, zip::ZipArchive::new(Cursor::new(bytes)).unwrap().len())
        };
        let sent = conform(&Zipping(zip, packer), records.into()).remove(0);
        assert_eq!(
            sent.iter().map(listing).collect::<Vec<_>>(),
            [(1, 3), (3, 1), (8, 1), (13, 1)].map(|(at, n)| (minute(at), n))
        );
    }
}
