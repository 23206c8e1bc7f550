//! A stream's messages, ready to be sent again and again with other times and sensors.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use flow::{Error, Seed, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Form, Stream, simulated};
use crate::failure;
use crate::line_source::unstamp;

const LARGEST: u64 = 256 << 20;

/// One value of a message, in the suite's form of SenML.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub v: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub u: Option<String>,
    pub n: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sv: Option<String>,
}

#[derive(Deserialize)]
struct Pack {
    e: Vec<Entry>,
}

impl Entry {
    fn text(&self) -> String {
        let number = || self.v.as_ref().map(|own| own.as_str().map_or_else(|| own.to_string(), String::from));
        self.sv.clone().or_else(number).unwrap_or_default()
    }
}

/// A message from after its sensor's name. One without a sensor is sent as it is, for a parser to judge.
struct Message {
    sensor: Option<u64>,
    rest: Vec<u8>,
}

pub struct Recording {
    form: Form,
    /// What each message starts with.
    start: String,
    messages: Vec<Message>,
    names: Vec<String>,
    pub times: Vec<Time>,
    /// How many are sent.
    pub sensors: u64,
}

/// Whether it needs no escaping in any of the forms.
fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    match path.metadata().map_err(|cause| failure(path, cause))? {
        file if !file.is_file() => Err(failure(path, "it is not a plain file")),
        file if file.len() > LARGEST => Err(failure(path, "it is larger than 256 MB; read it with a `line_source`")),
        _ => std::fs::read(path).map_err(|cause| failure(path, cause)),
    }
}

impl Form {
    fn start(self, id: &str) -> String {
        match self {
            Self::Senml => format!(r#"{{"e":[{{"u":"string","n":"{id}","sv":""#),
            Self::Csv => String::new(),
            Self::Xml => format!("<message><{id}>"),
        }
    }

    /// What follows the sensor's name, up to the time.
    fn rest(self, id: &str, entries: &[Entry]) -> std::io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        match self {
            Self::Senml => write!(rest, r#""}}"#)?,
            Self::Csv => {}
            Self::Xml => write!(rest, "</{id}>")?,
        }
        for entry in entries {
            match self {
                Self::Senml => write!(rest, ",").and_then(|()| Ok(serde_json::to_writer(&mut rest, entry)?))?,
                Self::Csv if entry.text().contains([',', '"', '\r', '\n']) => {
                    write!(rest, r#","{}""#, entry.text().replace('"', r#""""#))?
                }
                Self::Csv => write!(rest, ",{}", entry.text())?,
                Self::Xml => {
                    write!(rest, "<{0}>{1}</{0}>", entry.n, entry.text().replace('&', "&amp;").replace('<', "&lt;"))?
                }
            }
        }
        rest.extend(match self {
            Self::Senml => &br#"],"bt":"#[..],
            Self::Csv => b"",
            Self::Xml => b"</message>",
        });
        Ok(rest)
    }
}

impl Recording {
    /// That of the `file`, or else a simulated one.
    pub fn new(
        stream: Stream,
        file: Option<&Path>,
        form: Form,
        seed: Seed,
        sensors: Option<u32>,
    ) -> Result<Self, Error> {
        let (id, mut numbers) = (stream.names().0, HashMap::new());
        let (messages, names, times) = Default::default();
        let mut own = Self { form, start: form.start(id), messages, names, times, sensors: 0 };
        let mut add = |time: Time, read: Option<(String, Vec<Entry>)>, line: &[u8]| {
            own.times.push(own.times.last().map_or(time, |last| time.max(*last)));
            let rest = read.as_ref().map_or(Ok(line.into()), |(_, entries)| form.rest(id, entries))?;
            let number = |(name, _): (String, _)| {
                *numbers.entry(name).or_insert_with_key(|name| {
                    own.names.push(name.clone());
                    own.names.len() as u64 - 1
                })
            };
            own.messages.push(Message { sensor: read.map(number), rest });
            std::io::Result::Ok(())
        };
        let added = match file.map(read).transpose()? {
            None => simulated::messages(stream, seed).try_for_each(|(time, message)| add(time, Some(message), b"")),
            Some(text) => {
                let lines =
                    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).split(|byte| b"\r\n".contains(byte));
                let mut lines =
                    lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).map(|line| (unstamp(line), line));
                let first = lines.clone().find_map(|(stamped, _)| stamped).map_or(Time(0), |(time, _)| time);
                lines.try_for_each(|(stamped, line)| {
                    let (time, message) = stamped.unwrap_or((first, line));
                    let read = serde_json::from_slice(message).ok().and_then(|Pack { mut e }| {
                        let name = e.remove(e.iter().position(|entry| entry.n == id)?).text();
                        (is_word(&name) && e.iter().all(|entry| is_word(&entry.n))).then_some((name, e))
                    });
                    add(time, read, message)
                })
            }
        };
        added.map_err(Error::failed)?;
        if let Some(path) = file.filter(|_| own.names.is_empty()) {
            return Err(failure(
                path,
                format!("no line is `milliseconds,SenML` with an entry `{id}`, as this stream's are"),
            ));
        }
        Ok(Self { sensors: sensors.map_or(own.names.len() as u64, u64::from), ..own })
    }

    pub fn write_name(&self, sensor: u64, to: &mut Vec<u8>) {
        let (copy, original) = (sensor / self.names.len() as u64, sensor as usize % self.names.len());
        to.extend_from_slice(self.names[original].as_bytes());
        if copy > 0 {
            to.push(b'-');
            write_number(copy as i64, to);
        }
    }

    /// The stream's message of this number.
    pub fn write(&self, number: u64, time: Time, to: &mut Vec<u8>) {
        let (turn, at) = (number / self.messages.len() as u64, number % self.messages.len() as u64);
        let Message { sensor, rest } = &self.messages[at as usize];
        let Some(sensor) = sensor else { return to.extend_from_slice(rest) };
        to.extend_from_slice(self.start.as_bytes());
        self.write_name((sensor + turn * self.names.len() as u64) % self.sensors, to);
        to.extend_from_slice(rest);
        if self.form == Form::Senml {
            write_number(time.0 / 1000, to);
            to.push(b'}');
        }
    }
}

fn write_number(number: i64, to: &mut Vec<u8>) {
    serde_json::to_writer(to, &number).expect("a number fits into memory");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_turn_goes_on_to_further_sensors_and_a_malformed_line_stays_as_it_is() {
        let line = |id| {
            format!(r#"5,{{"e":[{{"n":"note","sv":"<a,\"b"}},{{"n":"meterid","sv":"{id}"}},{{"n":"x","v":1.5}}]}}"#)
        };
        let file = crate::file_with(format!("\u{feff}{}\r\n\r\n6,{{\r\n{}", line("a"), line("b")));
        let sent = |form, number| {
            let (recording, mut text) =
                (Recording::new(Stream::Grid, Some(file.path()), form, Seed(0), Some(4)), Vec::new());
            recording.unwrap().write(number, Time(9000), &mut text);
            String::from_utf8(text).unwrap()
        };
        let firsts = Vec::from_iter((0..7).map(|number| sent(Form::Csv, number).split(',').next().unwrap().to_owned()));
        assert_eq!(firsts, ["a", "{", "b", "a-1", "{", "b-1", "a"]);
        assert_eq!(sent(Form::Csv, 0), r#"a,"<a,""b",1.5"#);
        assert_eq!(sent(Form::Xml, 0), r#"<message><meterid>a</meterid><note>&lt;a,"b</note><x>1.5</x></message>"#);
        assert_eq!(sent(Form::Senml, 0).parse::<Json>().unwrap()["bt"], 9);
        assert!(Recording::new(Stream::City, Some(file.path()), Form::Senml, Seed(0), None).is_err());
    }
}
