//! What Home Assistant is to show. A thread keeps the broker up to date with it, so an outage holds up no prediction.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use flow::{Error, Start};

use super::entities::{Entity, Topics, availability_of};
use crate::mqtt::{Broker, Incoming, Outgoing, Publisher, Session};

const RETRY: Duration = Duration::from_millis(500);
/// Home Assistant subscribes to a state only once it has read the announcement.
const SETTLING: Duration = Duration::from_secs(2);

/// A topic's latest payload.
pub(super) struct Entry {
    pub payload: String,
    /// For a state, when it stops being true. Anything else is retained.
    pub until: Option<Instant>,
}

enum Note {
    Show(Vec<(String, Entry)>),
    /// Home Assistant has started.
    Again,
    Lost,
    /// Is dropped once all before it has been published.
    Flush(#[expect(dead_code)] Sender<()>),
}

/// Reports the end of the connection that owns it.
struct Watch(Sender<Note>);

impl Drop for Watch {
    fn drop(&mut self) {
        _ = self.0.send(Note::Lost);
    }
}

/// What a run shows, and where.
#[derive(Clone)]
pub(super) struct Frame {
    pub topics: Topics,
    /// The broker says `offline` here once this process has gone.
    pub availability: String,
    /// Those of each house.
    pub entities: Vec<Entity>,
}

impl Frame {
    /// Whether this run made an announcement before an edit took its entity away.
    fn has_outlived(&self, topic: &str, payload: &[u8]) -> bool {
        !self.entities.iter().any(|entity| entity.is_announced_at(topic))
            && availability_of(payload).is_some_and(|own| own == self.availability)
    }
}

struct Keeper {
    broker: Broker,
    session: Session,
    frame: Frame,
    own: Sender<Note>,
    start: Start,
    /// Each with whether it has yet to be published.
    entries: BTreeMap<String, (Entry, bool)>,
}

impl Keeper {
    fn connect(&self) -> Result<Publisher, Error> {
        let (watch, frame) = (Watch(self.own.clone()), self.frame.clone());
        let hear = move |message: Incoming| {
            let (Watch(notes), topic) = (&watch, String::from_utf8_lossy(&message.topic));
            if message.payload.as_ref() == b"online" {
                _ = notes.send(Note::Again);
            } else if frame.has_outlived(&topic, &message.payload) {
                _ = notes.send(Note::Show(vec![(topic.into(), Entry { payload: String::new(), until: None })]));
            }
        };
        let filters = [self.frame.topics.birth(), self.frame.topics.announcements()];
        Publisher::listening(&self.broker, self.session.clone(), &filters, hear)
    }

    /// Returns whether anything was announced.
    fn publish(&mut self, publisher: &Publisher) -> Result<bool, Error> {
        let is_true = |entry: &Entry| entry.until.is_none_or(|until| until > Instant::now());
        let due = self.entries.iter().filter(|(_, (entry, is_due))| *is_due && is_true(entry));
        let message = |(topic, (entry, _)): (&String, &(Entry, bool))| Outgoing {
            topic: topic.clone(),
            payload: entry.payload.clone().into(),
            qos: 1,
            retain: entry.until.is_none(),
        };
        let mut messages: Vec<_> = due.map(message).collect();
        messages.sort_by_key(|message| !message.retain);
        let announces = messages.first().is_some_and(|first| first.retain);
        publisher.publish(messages)?;
        self.entries.values_mut().for_each(|(_, is_due)| *is_due = false);
        Ok(announces)
    }

    fn repeat(&mut self, which: fn(&Entry) -> bool) {
        self.entries.values_mut().for_each(|(entry, is_due)| *is_due |= which(entry));
    }

    fn keep(mut self, first: Publisher, notes: Receiver<Note>) {
        let (mut publisher, mut settled) = (Ok(first), None::<Instant>);
        loop {
            let wait = settled.map_or(Duration::MAX, |settled| settled.saturating_duration_since(Instant::now()));
            let next = if publisher.is_ok() { notes.recv_timeout(wait).ok() } else { None };
            let mut waiting = Vec::new();
            for note in next.into_iter().chain(notes.try_iter()) {
                match note {
                    Note::Show(entries) => {
                        self.entries.extend(entries.into_iter().map(|(topic, own)| (topic, (own, true))))
                    }
                    Note::Again => self.repeat(|_| true),
                    Note::Lost => {}
                    Note::Flush(_) => waiting.push(note),
                }
            }
            if settled.take_if(|settled| *settled <= Instant::now()).is_some() {
                self.repeat(|entry| entry.until.is_some());
            }
            let attempt = publisher.or_else(|_| self.connect()).and_then(|own| Ok((self.publish(&own)?, own)));
            match &attempt {
                Ok((announces, _)) => settled = announces.then(|| Instant::now() + SETTLING).or(settled),
                Err(cause) => {
                    (self.start.tell)(format!("Home Assistant is not being told: {cause}; trying again"));
                    self.repeat(|_| true);
                    std::thread::sleep(RETRY);
                }
            }
            publisher = attempt.map(|(_, own)| own);
        }
    }
}

pub(super) struct Board(Sender<Note>);

impl Board {
    pub fn open(broker: Broker, start: Start, frame: Frame) -> Result<Self, Error> {
        let availability = frame.availability.clone();
        let will = Some((availability.clone(), "offline"));
        let session =
            Session { name: format!("mh{}", start.name), in_flight: super::IN_FLIGHT, will, ..Session::default() };
        let (own, notes) = mpsc::channel();
        let keeper = Keeper { broker, session, frame, own: own.clone(), start, entries: BTreeMap::new() };
        let (first, board) = (keeper.connect()?, Self(own));
        std::thread::spawn(move || keeper.keep(first, notes));
        board.show(vec![(availability, Entry { payload: "online".into(), until: None })]);
        Ok(board)
    }

    pub fn show(&self, entries: Vec<(String, Entry)>) {
        _ = self.0.send(Note::Show(entries));
    }

    /// Gives the broker a moment to take what it has not yet.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        _ = self.0.send(Note::Flush(done));
        _ = wait.recv_timeout(SETTLING);
    }
}
