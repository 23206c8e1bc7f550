//! The `stdin` kind.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Error, Operator, Record, Start, Time, batch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::payload::{Decoding, Format};

use crate::arrivals::{Arrivals, Feed};
use crate::message::{self, LARGEST_MESSAGE, Message};

/// Reads a record from each line of standard input, until that ends. Its time is when it was read.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stdin {
    #[serde(flatten)]
    decoding: Decoding,
}

impl Blueprint for Stdin {
    const NAME: &'static str = "stdin";
    const TAKES: Takes = Takes::Nothing;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let Decoding { format, fields, .. } = &self.decoding;
        Fault::unless(*format != Format::Cbor, "format", "one that has lines")?;
        let header = fields.0.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",");
        message::listen(site, &self.decoding, Pipe { header }).map(Operator::stage)
    }
}

struct Pipe {
    /// A first line like this is passed over.
    header: String,
}

fn read(header: String, arrivals: &Arrivals) -> io::Result<()> {
    let (mut from, mut header) = (BufReader::with_capacity(1 << 20, io::stdin().lock()), Some(header));
    let (mut line, mut page, mut bytes) = (Vec::new(), Vec::new(), 0);
    while from.by_ref().take(LARGEST_MESSAGE as u64 + 3).read_until(b'\n', &mut line)? > 0 {
        if line.len() > LARGEST_MESSAGE && !line.ends_with(b"\n") {
            from.skip_until(b'\n')?;
        }
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let is_it = |header: String| text.iter().copied().filter(|byte| *byte != b'"').eq(header.bytes());
        if !text.trim_ascii().is_empty() && !header.take().is_some_and(is_it) {
            page.push(Message::new("", text, false).record(Time(0)));
            bytes += text.len();
        }
        // Each page costs a sync, so it is sent only when it is large or the next line may take a while.
        if bytes >= batch::USUAL_BYTES / 4 || !from.buffer().contains(&b'\n') {
            arrivals.send(page.drain(..)).map_err(io::Error::other)?;
            bytes = 0;
        }
        line.clear();
    }
    Ok(())
}

impl Feed for Pipe {
    fn start(&mut self, start: Start, last: Option<&Record>, arrivals: Arrivals) -> Result<(), Error> {
        if io::stdin().is_terminal() {
            return Err(Error::failed("standard input is a terminal; give it a pipe or a file"));
        }
        last.inspect(|_| (start.tell)("Standard input cannot be read again, so lines may be missing here".into()));
        let header = self.header.clone();
        arrivals.set_connected(true);
        arrivals.spawn(|arrivals| read(header, arrivals).map_err(Error::failed));
        Ok(())
    }

    fn is_finite(&self) -> bool {
        true
    }
}
