//! The `line_source` kind.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use flow::plan::{Blueprint, Fault, Site, Surroundings, Takes};
use flow::{Error, Key, Operator, Output, Record, Reject, Schema, Source, Time, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failure;

const LONGEST: u64 = 16 << 20;

/// Reads each line of a file as a message, in the one field `payload`, for a stage such as `senml` or `xml`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LineSource {
    /// A text file. `--data` replaces it.
    path: PathBuf,
    /// Whether each line starts with its time, in milliseconds since 1970, and a comma. A line that is earlier than one before
    /// it counts as no earlier. Without times, lines are a microsecond apart from 1970.
    #[serde(default)]
    stamped: bool,
    /// The length of the file, by which a run knows it again.
    #[serde(default)]
    #[schemars(skip)]
    bytes: u64,
}

impl Blueprint for LineSource {
    const NAME: &str = "line_source";
    const TAKES: Takes = Takes::Nothing;

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        let path = surroundings.data.clone().unwrap_or_else(|| surroundings.folder.join(&self.path));
        let unread = |cause| Fault::at(&["path"], failure(&path, cause));
        self.path = path.canonicalize().map_err(unread)?;
        self.bytes = path.metadata().map_err(unread)?.len();
        Fault::unless(path.is_file(), "path", "a plain file")
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        site.output(Schema::new([("payload", Type::Bytes)]));
        let (file, line, key, position) = Default::default();
        Ok(Operator::source(Lines { settings: self, file, line, key, position }))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    bytes: u64,
    lines: u64,
    time: Time,
    /// The last line that was read, until it is sent.
    ahead: Option<Value>,
}

struct Lines {
    settings: LineSource,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    key: Key,
    position: Position,
}

/// A line's time, and the rest of it.
pub(crate) fn unstamp(line: &[u8]) -> Option<(Time, &[u8])> {
    let comma = memchr::memchr(b',', line)?;
    let milliseconds: u64 = str::from_utf8(&line[..comma]).ok()?.trim().parse().ok()?;
    (milliseconds < 1 << 47).then(|| (Time(milliseconds as i64 * 1000), &line[comma + 1..]))
}

impl Lines {
    /// Reads a line, and returns its whole length. Of one that is too long, only the start is kept.
    fn read(&mut self) -> std::io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let mut file = File::open(&self.settings.path)?;
                file.seek(SeekFrom::Start(self.position.bytes))?;
                self.file.insert(BufReader::with_capacity(1 << 16, file))
            }
        };
        self.line.clear();
        // Most lines lie whole in the buffer.
        if let Some(end) = memchr::memchr(b'\n', file.buffer()) {
            self.line.extend_from_slice(&file.buffer()[..=end]);
            file.consume(end + 1);
            return Ok(end as u64 + 1);
        }
        let length = file.take(LONGEST + 1).read_until(b'\n', &mut self.line)? as u64;
        Ok(length + if length > 0 && !self.line.ends_with(b"\n") { file.skip_until(b'\n')? as u64 } else { 0 })
    }
}

impl Source for Lines {
    fn next_time(&mut self, out: &mut Output) -> Result<Time, Error> {
        while self.position.ahead.is_none() {
            if self.position.bytes >= self.settings.bytes {
                return Ok(Time::END);
            }
            let length = self.read().map_err(|cause| failure(&self.settings.path, cause))?;
            let (Position { bytes, lines, time, ahead }, path) = (&mut self.position, &self.settings.path);
            (*bytes, *lines) = (*bytes + length, *lines + 1);
            let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii_end();
            let mut reject = |reason| out.reject(Reject::new(format!("{}:{lines}", path.display()), reason, line));
            match if self.settings.stamped { unstamp(line) } else { Some((Time(*lines as i64 - 1), line)) } {
                _ if length == 0 => return Err(failure(path, "it has become shorter since the run began")),
                _ if length > LONGEST => reject("the line is longer than the limit of 16 MB"),
                _ if line.is_empty() => {}
                Some((own, message)) => (*time, *ahead) = (own.max(*time), Some(Value::Bytes(message.into()))),
                None => reject("the line does not start with milliseconds since 1970 and a comma"),
            }
        }
        Ok(self.position.time)
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        let Position { time, ahead, .. } = &mut self.position;
        out.records.extend(ahead.take().map(|message| (0, Record::new(self.key.clone(), *time, vec![message]))));
        Ok(())
    }

    fn progress(&self) -> f64 {
        ((self.position.bytes + 1) as f64 / (self.settings.bytes + 1) as f64).min(1.0)
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&self.position)?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        (self.position, self.file) = (postcard::from_bytes(position)?, None);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_come_in_order_from_any_position_and_a_bad_one_is_rejected() {
        let file = crate::file_with("\u{feff}5,a,b\r\n\r\nx,c\n3,d\n9,e");
        let settings =
            LineSource { path: file.path().into(), stamped: true, bytes: file.path().metadata().unwrap().len() };
        let (file, line, key, position) = Default::default();
        let (mut lines, mut out) = (Lines { settings, file, line, key, position }, Output::default());
        while lines.next_time(&mut out).unwrap() != Time::END {
            lines.seek(&lines.position().unwrap()).unwrap();
            lines.send_next(&mut out).unwrap();
        }
        let expected = [(5000, "a,b"), (5000, "d"), (9000, "e")]
            .map(|(time, text)| (0, Record::new("".into(), Time(time), vec![Value::Bytes(text.as_bytes().into())])));
        assert_eq!(out.records, expected);
        assert!(matches!(&out.effects[..], [flow::Effect::Reject(reject)] if reject.origin.ends_with(":3")));
    }
}
