//! The hub's side of a run on several hosts.

use std::collections::BTreeMap;
use std::time::Instant;

use flow::Time;

use super::Meeting;
use super::liaison::{Channel, FAREWELL, Peers, Reply, SILENCE, Situation, Word};
use super::outline::Outline;
use super::share::Places;
use crate::{Error, RunFolder};

struct Guest {
    outline: Outline,
    places: Places,
    /// Since this start of the hub.
    heard: Option<Instant>,
    is_away: bool,
    refusal: Option<String>,
    next_time: Option<Time>,
}

pub(crate) struct Hub<'a> {
    run: &'a RunFolder,
    name: String,
    channel: Channel,
    peers: Peers,
    guests: BTreeMap<&'a str, Guest>,
    began: Instant,
    has_complained: bool,
}

impl<'a> Hub<'a> {
    pub(super) fn new(run: &'a RunFolder, channel: Channel, speed: Option<f64>) -> Result<Self, Error> {
        let others = run.plan.hosts.iter().filter(|host| Some(&host.name) != run.plan.here.as_ref());
        let guests = others.map(|host| {
            let (outline, places) = (Outline::of(&run.plan, &host.name, speed), Places::of(&run.plan, host));
            (host.name.as_str(), Guest { outline, places, heard: None, is_away: false, refusal: None, next_time: None })
        });
        let (name, peers, began) = (run.name()?, Peers::load(run)?, Instant::now());
        // A home that an edit has removed is forgotten, so that its name can be used again.
        peers.store(run)?;
        Ok(Self { run, name, channel, peers, guests: guests.collect(), began, has_complained: false })
    }

    /// The reply to a host that cannot be admitted.
    fn objection(&self, host: &str, guest: &Guest, word: &Word) -> Option<Reply> {
        let hub = self.run.plan.here.as_deref().unwrap_or_default();
        let afresh = "to start afresh, give every host a new --out";
        Some(Reply::Refused(match &word.outline {
            None if word.hash != guest.outline.hash() => return Some(Reply::SendOutline),
            Some(outline) if word.hash != guest.outline.hash() => {
                let part = guest.outline.difference(outline).unwrap_or("the order of its stages");
                format!("the plan of `{host}` differs from that of `{hub}` in {}", part.escape_debug())
            }
            _ if word.runs.1.as_ref().is_some_and(|run| *run != self.name) => {
                format!("the folder of `{host}` belongs to another run than that of `{hub}`; {afresh}")
            }
            _ if self.peers.runs.get(host).is_some_and(|run| *run != word.runs.0) => {
                format!("`{host}` took part in this run with another folder; give it that --out, or {afresh}")
            }
            _ if word.runs.1.is_some() && !self.peers.runs.contains_key(host) => {
                format!("`{host}` was removed from this run, which has forgotten its records; give it a new --out")
            }
            _ => return None,
        }))
    }

    fn answer(&mut self, host: &str, word: Word, situation: &mut Situation) -> Result<Option<Reply>, Error> {
        let Some(objection) = self.guests.get(host).map(|guest| self.objection(host, guest, &word)) else {
            return Ok(None);
        };
        let Some(guest) = self.guests.get_mut(host) else { return Ok(None) };
        if let Some(Reply::Refused(reason)) = &objection
            && guest.refusal.replace(reason.clone()).as_ref() != Some(reason)
        {
            situation.watcher.event(&format!("Refused: {reason}"));
        }
        if objection.is_some() {
            return Ok(objection);
        }
        if self.peers.runs.insert(host.into(), word.runs.0).is_none() {
            self.peers.store(self.run)?;
        }
        let (is_new, was_away) = (guest.heard.replace(Instant::now()).is_none(), std::mem::take(&mut guest.is_away));
        if is_new || was_away {
            situation.watcher.event(&format!("`{host}` {}", if is_new { "has joined" } else { "is back" }));
            situation.meetings.extend(is_new.then(|| Meeting { host: host.into(), run: self.name.clone() }));
        }
        (guest.refusal, guest.next_time) = (None, word.next_time);
        situation.sightings.extend(word.sightings);
        let measures = &mut *situation.measures;
        guest.places.merge(word.share, measures);
        let own = measures.hosts.entry(host.into()).or_default();
        let is_leaving = word.is_last && self.peers.is_complete && !own.has_left;
        (own.heard, own.is_done, own.has_left) =
            (Some(measures.seconds), own.is_done || word.is_done, own.has_left || is_leaving);
        let (is_dismissed, was_told) = (own.has_left, std::mem::replace(&mut own.was_told, self.peers.is_complete));
        if is_leaving || was_told != self.peers.is_complete {
            self.run.save(measures).and_then(|()| self.run.files.sync())?;
        }
        let (run, reached, is_complete) = (self.name.clone(), situation.reached, self.peers.is_complete);
        Ok(Some(Reply::Admitted { run, reached, is_complete, is_dismissed }))
    }

    pub(super) fn turn(&mut self, situation: &mut Situation) -> Result<bool, Error> {
        // No more than would come if all were behind, so that a flood cannot keep the supervisor here.
        for _ in 0..4 * self.guests.len() {
            let Some((host, word)) = self.channel.receive() else { break };
            self.answer(&host, word, situation)?.inspect(|reply| self.channel.send(&host, reply));
        }
        for (host, guest) in &mut self.guests {
            let own = situation.measures.hosts.entry(host.to_string()).or_default();
            let silence = guest.heard.unwrap_or(self.began).elapsed();
            // By now it has stopped offering its final measures, and gone.
            own.has_left |= own.was_told && silence > 2 * FAREWELL;
            if silence > SILENCE && !own.has_left && !guest.is_away {
                guest.is_away = true;
                let state = if guest.heard.is_some() { "has fallen silent" } else { "has not joined yet" };
                situation.watcher.event(&format!("`{host}` {state}"));
            }
            own.is_away = guest.is_away || guest.heard.is_none();
        }
        let is_alone = self.began.elapsed() > SILENCE / 2 && self.guests.values().all(|guest| guest.heard.is_none());
        if let Some(cause) = flow::lock(&self.channel.trouble).take().filter(|_| is_alone && !self.has_complained) {
            situation.watcher.event(&format!("Cannot reach {}: {cause}; still trying", self.channel.way));
            self.has_complained = true;
        }
        situation.next_time =
            self.guests.values().map(|guest| guest.next_time).chain([situation.next_time]).min().flatten();
        let measures = &situation.measures;
        let is_complete =
            situation.is_done && measures.hosts.values().all(|host| host.is_done) && measures.has_round_trips();
        if is_complete && !self.peers.is_complete {
            self.peers.is_complete = true;
            self.peers.store(self.run)?;
        }
        Ok(self.peers.is_complete && situation.is_done && measures.hosts.values().all(|host| host.has_left))
    }
}
