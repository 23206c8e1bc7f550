//! The `stdin` kind.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Error, Listener, Operator, Record, Start, Time, batch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::payload::{Decoding, Format};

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
        let pipe = Pipe { header, pages: None, has_ended: false };
        message::listen(site, &self.decoding, pipe).map(Operator::stage)
    }
}

/// How many may wait.
const PAGES: usize = 4;

type Page = io::Result<Vec<Record>>;

struct Pipe {
    /// A first line like this is passed over.
    header: String,
    pages: Option<Receiver<Page>>,
    has_ended: bool,
}

fn read(header: String, start: &Start, pages: &SyncSender<Page>) -> io::Result<()> {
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
            pages.send(Ok(std::mem::take(&mut page))).map_err(io::Error::other)?;
            (start.wake)();
            bytes = 0;
        }
        line.clear();
    }
    Ok(())
}

impl Listener for Pipe {
    fn start(&mut self, start: Start, last: Option<&Record>) -> Result<(), Error> {
        if io::stdin().is_terminal() {
            return Err(Error::failed("standard input is a terminal; give it a pipe or a file"));
        }
        last.inspect(|_| (start.tell)("Standard input cannot be read again, so lines may be missing here".into()));
        let ((sender, pages), header) = (mpsc::sync_channel(PAGES), self.header.clone());
        self.pages = Some(pages);
        std::thread::spawn(move || {
            let _ = read(header, &start, &sender).map_err(|cause| sender.send(Err(cause)));
            drop(sender);
            (start.wake)();
        });
        Ok(())
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        while let Some(pages) = self.pages.as_ref().filter(|_| records.len() < batch::MAX_RECORDS) {
            match pages.try_recv() {
                Ok(page) => {
                    records.extend(page.map_err(Error::failed)?.into_iter().map(|own| Record { time: now, ..own }))
                }
                Err(cause) => {
                    self.has_ended = cause == TryRecvError::Disconnected;
                    break;
                }
            }
        }
        Ok(records)
    }

    fn is_finite(&self) -> bool {
        true
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }
}
