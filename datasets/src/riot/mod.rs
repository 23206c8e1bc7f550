//! The `riot_source` kind: the four streams of RIoTBench (Shukla, Chaturvedi and Simmhan, 2017).

mod recording;
mod simulated;
mod timetable;

use std::path::{Path, PathBuf};

use flow::plan::{Blueprint, Fault, Site, Surroundings, Takes};
use flow::{Error, Key, Listener, Operator, Output, Record, Schema, Seed, Source, Span, Start, Time, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::recording::Recording;
pub use self::timetable::Shape;
use self::timetable::Timetable;
use crate::failure;

/// The time of a replay's first message, which is that of the suite's CITY sample.
const ORIGIN: Time = Time(1_422_748_800_000_000);
/// The most messages that a live stream makes up for at once.
const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Air quality in cities.
    #[default]
    City,
    /// Taxi trips.
    Taxi,
    /// Sensors on the body.
    Fit,
    /// Electricity meters.
    Grid,
}

impl Stream {
    /// The field that names a message's sensor, and what the names of the suite's files start with.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::City => ("source", "SYS_"),
            Self::Taxi => ("taxi_identifier", "TAXI_"),
            Self::Fit => ("subjectId", "FIT_"),
            Self::Grid => ("meterid", "GRID_"),
        }
    }

    /// Its file, given that or a folder of the suite's. The suite has none for GRID.
    pub fn file(self, path: &Path) -> Result<Option<PathBuf>, Error> {
        let whole = path.canonicalize().map_err(|cause| failure(path, cause))?;
        let Ok(files) = whole.read_dir() else { return Ok(Some(whole)) };
        let is_own = |name: &str| name.starts_with(self.names().1) && name.contains("senml");
        let own = files.flatten().filter(|file| file.file_name().to_str().is_some_and(is_own)).map(|file| file.path());
        match own.min() {
            None if self != Self::Grid => Err(failure(path, format!("it has no file {}*senml*", self.names().1))),
            found => Ok(found),
        }
    }

    /// The names that `count` sensors have, or else all of the file or of the simulation.
    pub fn sensors(self, file: Option<&Path>, count: Option<u32>) -> Result<Vec<String>, Error> {
        let recording = Recording::new(self, file, Form::Senml, Seed(0), count)?;
        let name = |sensor| {
            let mut name = Vec::new();
            recording.write_name(sensor, &mut name);
            String::from_utf8_lossy(&name).into()
        };
        Ok((0..recording.sensors).map(name).collect())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Form {
    /// The suite's own, with the message's time.
    #[default]
    Senml,
    /// The values, with the sensor first.
    Csv,
    /// An element for each value.
    Xml,
}

/// Sends one of [RIoTBench](riot.md)'s streams in a loop, each message in the one field `payload`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RiotSource {
    /// Which one.
    stream: Stream,
    /// The suite's file of lines `milliseconds,SenML`, up to 256 MB, or its folder. `--data` replaces it. Without one, the
    /// stream is simulated from the pipeline's `seed`.
    path: Option<PathBuf>,
    /// After how many messages it ends. Only a live stream may go without.
    messages: Option<u64>,
    /// The mean number of messages a second.
    rate: f64,
    /// How the rate changes.
    shape: Shape,
    /// The time in which a shape repeats. By default, a second for bursts and a day for `daily`.
    period: Option<Span>,
    /// How many sensors there are. By default, those of the file, or 100 simulated ones. Each turn of the loop goes on to
    /// further copies of them, whose names end in a number.
    sensors: Option<u32>,
    /// What the messages are written in.
    format: Form,
    /// Whether messages follow the clock. Otherwise they are replayed from 1 February 2015.
    live: bool,
    /// How much later the first one comes.
    delay: Span,
}

impl Default for RiotSource {
    fn default() -> Self {
        let (stream, path, messages, shape, period, sensors, format, live, delay) = Default::default();
        Self { stream, path, messages, rate: 1000.0, shape, period, sensors, format, live, delay }
    }
}

impl Blueprint for RiotSource {
    const NAME: &str = "riot_source";
    const TAKES: Takes = Takes::Nothing;

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        let path = surroundings.data.clone().or_else(|| Some(surroundings.folder.join(self.path.as_ref()?)));
        let unread = |cause| Fault::at(&["path"], cause);
        self.path = path.map(|path| self.stream.file(&path)).transpose().map_err(unread)?.flatten();
        self.path.iter().try_for_each(|path| self.stream.sensors(Some(path), Some(1)).map(drop)).map_err(unread)
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless((0.001..=1e9).contains(&self.rate), "rate", "from 0.001 to 1e9")?;
        Fault::unless(self.live || self.messages.is_some(), "messages", "given, unless the stream is `live`")?;
        Fault::unless(self.sensors != Some(0), "sensors", "at least 1")?;
        Fault::unless(self.period != Some(Span::ZERO), "period", "above zero")?;
        let (payload, is_live) = (("payload", Type::Bytes), self.live);
        site.output(Schema::new([payload]));
        let (loaded, text, key, sent) = Default::default();
        let player =
            Player { settings: self, seed: site.seed, loaded, text, key, sent, origin: ORIGIN, floor: Time::START };
        if !is_live {
            return Ok(Operator::source(player));
        }
        // The journal keeps each message's number, from which a restart goes on.
        let numbered = Schema::new([payload, ("number", Type::Integer)]);
        site.listen(numbered.clone(), player);
        Ok(stages::each(numbered, |record| Ok(record.values.pop().map(|_| 0))))
    }
}

struct Player {
    settings: RiotSource,
    seed: Seed,
    loaded: Option<(Recording, Timetable)>,
    text: Vec<u8>,
    key: Key,
    sent: u64,
    origin: Time,
    /// No record may be earlier.
    floor: Time,
}

impl Player {
    fn load(&mut self) -> Result<(), Error> {
        let RiotSource { stream, path, format, sensors, shape, rate, period, .. } = &self.settings;
        if self.loaded.is_none() {
            let recording = Recording::new(*stream, path.as_deref(), *format, self.seed, *sensors)?;
            let timetable = Timetable::new(*shape, *rate, *period, &recording.times);
            self.loaded = Some((recording, timetable));
        }
        Ok(())
    }

    /// The next message's payload.
    fn take(&mut self, time: Time) -> Value {
        self.text.clear();
        self.loaded.iter().for_each(|(recording, _)| recording.write(self.sent, time, &mut self.text));
        self.sent += 1;
        Value::Bytes(self.text[..].into())
    }
}

impl Source for Player {
    fn next_time(&mut self, _: &mut Output) -> Result<Time, Error> {
        self.load().map(|()| self.due().max(self.floor))
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        self.floor = self.next_time(out)?;
        let payload = self.take(self.floor);
        out.send(0, Record::new(self.key.clone(), self.floor, vec![payload]));
        Ok(())
    }

    fn progress(&self) -> f64 {
        (self.sent + 1) as f64 / (self.settings.messages.unwrap_or(0) as f64 + 1.0)
    }

    fn figures(&self) -> serde_json::Value {
        serde_json::json!({ "simulated": self.settings.path.is_none().then_some(self.sent) })
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&(self.sent, self.floor))?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        (self.sent, self.floor) = postcard::from_bytes(position)?;
        Ok(())
    }
}

impl Listener for Player {
    fn start(&mut self, _: Start, last: Option<&Record>) -> Result<(), Error> {
        self.sent = last.and_then(|last| last.values.last()?.integer()).map_or(0, |number| number.unsigned_abs() + 1);
        self.load()
    }

    /// A record has the time at which it was due, as far as that is after the last poll.
    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        if self.floor == Time::START && !self.has_ended() {
            self.origin = now + self.settings.delay - (self.due() - self.origin);
        }
        let (floor, mut records) = (std::mem::replace(&mut self.floor, now), Vec::new());
        while let Some(due) = Some(self.due()).filter(|due| *due <= now && records.len() < BATCH) {
            let number = Value::Integer(self.sent as i64);
            records.push(Record::new(self.key.clone(), due.max(floor), vec![self.take(due), number]));
        }
        Ok(records)
    }

    fn due(&self) -> Time {
        let timetable = self.loaded.as_ref().filter(|_| !self.has_ended());
        timetable.map_or(Time::END, |(_, timetable)| self.origin + self.settings.delay + timetable.offset(self.sent))
    }

    fn is_finite(&self) -> bool {
        self.settings.messages.is_some()
    }

    fn has_ended(&self) -> bool {
        self.settings.messages.is_some_and(|messages| self.sent >= messages)
    }
}
