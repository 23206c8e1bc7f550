//! Recognises a data file by its header, and reads its lines as readings.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flow::{Error, Span, Time};
use jiff::tz::TimeZone;
use stages::gateway::Sample;

use crate::catalogue::{Dataset, Shape};
use crate::cell::{self, Decimal, SAMPLE, SEPARATORS, is_named};
use crate::failure;
use crate::lines::{Lines, Place, Splitter};
use crate::messages::Messages;
use crate::{Channel, Name, Shaping};

/// A header is looked for this far down, past titles and notes.
const HEADER_SEARCH: usize = 30;

/// A file's header, and what it shows about the rest.
#[derive(Debug)]
pub(crate) struct Layout {
    pub dataset: &'static Dataset,
    /// Where the lines after the header start.
    pub body: Place,
    separator: u8,
    decimal: Decimal,
    headings: Vec<String>,
}

fn column(headings: &[impl AsRef<str>], name: &str) -> Option<usize> {
    headings.iter().position(|heading| is_named(heading.as_ref(), name))
}

impl Layout {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let mut lines = Lines::open(path).map_err(|cause| failure(path, cause))?;
        let mut is_text = true;
        for _ in 0..HEADER_SEARCH {
            if lines.read().map_err(|cause| failure(path, cause))?.is_none() {
                break;
            }
            is_text &= !lines.line.contains(&0);
            for separator in SEPARATORS {
                let mut splitter = Splitter::new(separator);
                let cells = splitter.split(&lines.line).unwrap_or_default();
                let fits =
                    |set: &&Dataset| set.time.iter().chain([&set.mark]).all(|name| column(&cells, name).is_some());
                if let Some(dataset) = Dataset::stored().iter().find(fits) {
                    let headings = cells.into_iter().map(String::from).collect();
                    let (body, mut sample) = (lines.place(), Vec::new());
                    let read = File::open(path).and_then(|file| file.take(SAMPLE).read_to_end(&mut sample));
                    read.map_err(|cause| failure(path, cause))?;
                    return Ok(Self { dataset, body, separator, decimal: Decimal::of(&sample, separator), headings });
                }
            }
        }
        let known = Dataset::stored()
            .iter()
            .map(|set| format!("`{}` and `{}` ({})", set.time.join("`, `"), set.mark, set.name));
        Err(match (lines.place().offset, is_text) {
            (0, _) => failure(path, "it is empty"),
            (_, false) => failure(path, "it is not UTF-8 text; save it as CSV in UTF-8"),
            _ => failure(path, format!("no header has the columns {}", known.collect::<Vec<_>>().join(", or "))),
        })
    }
}

/// Reads the lines of one file.
pub(crate) struct Reader {
    layout: Layout,
    splitter: Splitter,
    zone: TimeZone,
    messages: Messages,
    channels: Vec<(usize, Channel)>,
    time_columns: Vec<usize>,
    /// The column of each field, or the one column of messages.
    value_columns: Vec<usize>,
    /// Whether each line starts with a row name that has no heading, as R writes them.
    has_row_names: bool,
}

/// A line's time, and its values if they were asked for. A line with nothing in it has neither.
pub(crate) type Reading = Option<(Time, Vec<Sample>)>;

impl Reader {
    pub fn new(path: &Path, shaping: &Shaping, zone: &TimeZone) -> Result<(Self, Lines), Error> {
        let layout = Layout::of(path)?;
        let find = |name: &str| match column(&layout.headings, name) {
            Some(at) if column(&layout.headings[at + 1..], name).is_none() => Ok(at),
            Some(_) => Err(failure(path, format!("it has two columns called `{name}`"))),
            None => Err(failure(path, format!("it has no column `{name}`, only {}", layout.headings.join(", ")))),
        };
        let time_columns: Vec<_> = layout.dataset.time.iter().copied().map(find).collect::<Result<_, _>>()?;
        let (value_columns, zone) = match layout.dataset.shape {
            Shape::Messages => (vec![find(layout.dataset.mark)?], TimeZone::UTC),
            Shape::Samples => (
                shaping
                    .fields
                    .iter()
                    .chain(&shaping.label)
                    .map(|field| find(&field.sources()[0]))
                    .collect::<Result<_, _>>()?,
                zone.clone(),
            ),
        };
        let (splitter, messages) = (Splitter::new(layout.separator), Messages::new(shaping.clone()));
        let own = |(at, heading): (usize, &String)| {
            shaping.channels(&Name::column(heading)).into_iter().map(move |own| (at, own))
        };
        let channels = layout.headings.iter().enumerate().flat_map(own).collect();
        let mut reader =
            Self { layout, splitter, zone, messages, channels, time_columns, value_columns, has_row_names: true };

        let mut lines = Lines::open(path).map_err(|cause| failure(path, cause))?;
        let mut look = || {
            let mut named = false;
            lines.go_to(reader.layout.body)?;
            for _ in 0..HEADER_SEARCH {
                named |= lines.read()?.is_some() && matches!(reader.read(&lines.line, false), Ok(Some(_)));
            }
            lines.go_to(reader.layout.body).map(|()| named)
        };
        reader.has_row_names = look().map_err(|cause| failure(path, cause))?;
        Ok((reader, lines))
    }

    pub fn read(&mut self, line: &[u8], with_values: bool) -> Result<Reading, String> {
        let Layout { dataset, decimal, headings, .. } = &self.layout;
        let cells = self.splitter.split(line)?;
        let is_header =
            cells.len() == headings.len() && cells.iter().zip(headings).all(|(cell, name)| is_named(cell, name));
        if is_header || cells.iter().all(|cell| cell.trim().is_empty()) {
            return Ok(None);
        }
        let cells = &cells[usize::from(self.has_row_names)..];
        let needed = self.time_columns.iter().chain(&self.value_columns).max().map_or(0, |last| last + 1);
        if cells.len() < needed || cells.iter().skip(headings.len()).any(|cell| !cell.trim().is_empty()) {
            return Err(format!("the line has {} cells where the header has {}", cells.len(), headings.len()));
        }
        let mut time = cell::time(
            &self.time_columns.iter().map(|at| cells[*at].trim()).collect::<Vec<_>>().join(" "),
            &self.zone,
        )?;
        let later = time + Span::seconds(1);
        if dataset.jitters && later == later.floor(Span::minutes(1)) {
            time = later;
        }
        let mut values = Vec::new();
        match dataset.shape {
            _ if !with_values => {}
            Shape::Messages => {
                let message = serde_json::from_str(cells[self.value_columns[0]]);
                self.messages
                    .read(&message.map_err(|cause| format!("the message is not JSON: {cause}"))?, &mut values)?
            }
            Shape::Samples => {
                for (at, channel) in &self.channels {
                    values.extend(channel.text(cells[*at], |text| cell::number(text, *decimal).ok().flatten())?);
                }
            }
        }
        Ok(Some((time, values)))
    }
}

/// Makes sure that a file has a line with a reading of one of these fields.
pub(crate) fn check_usable(path: &Path, shaping: &Shaping, zone: &TimeZone) -> Result<(), Error> {
    let ((mut reader, mut lines), mut first_fault) = (Reader::new(path, shaping, zone)?, None);
    while let Some(place) = lines.read().map_err(|cause| failure(path, cause))? {
        match reader.read(&lines.line, true) {
            Ok(Some((_, values))) if !values.is_empty() => return Ok(()),
            Err(reason) if first_fault.is_none() => {
                first_fault = Some(format!("; on line {}, {reason}", place.lines_before + 1))
            }
            _ => {}
        }
    }
    Err(failure(path, format!("it has no usable line{}", first_fault.unwrap_or_default())))
}
