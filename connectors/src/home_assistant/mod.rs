//! The kind `home_assistant`.

mod board;
mod entities;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use flow::plan::{Draft, Kind, Member, Opening, Plan, Spot};
use flow::{Call, Error, Key, Operator, Output, Service, Span, Start, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::{Status, Stream};

use self::board::{Board, Entry, Frame};
use self::entities::{Entity, Topics, UNKNOWN, availability_of};
use crate::mqtt::{Access, Broker, Outgoing, Publisher, Session};

pub const KIND: Kind = Kind::new::<Settings>("home_assistant", plan, open).reads(&["status"]).may_read(&["motion"]);

/// Under this topic, each run says whether it is going.
const AVAILABILITY: &str = "mlflow-iot/availability";
/// How many messages may await the broker's answer.
const IN_FLIGHT: u16 = 100;

/// Shows each house in Home Assistant, through MQTT discovery: its occupancy, the probability of that, forecasts, and
/// the model's health.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Settings {
    #[serde(flatten)]
    access: Access,
    /// The first level of Home Assistant's discovery topics.
    #[serde(default = "usual_prefix")]
    discovery_prefix: String,
    /// Keeps the entities of several pipelines on one broker apart.
    name: Option<String>,
}

fn usual_prefix() -> String {
    "homeassistant".into()
}

impl Settings {
    fn place(self, plan: &Plan) -> Result<(Broker, Topics), Error> {
        let broker = self.access.broker(&plan.local.folder).map_err(|fault| Error::failed(fault.message))?;
        Ok((broker, Topics { prefix: self.discovery_prefix, name: self.name }))
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.described_settings()?;
    settings.access.broker(&draft.surroundings.folder).map_err(|fault| draft.fault(fault)).ok()?;
    let is_plain = !settings.discovery_prefix.is_empty() && rumqttc::valid_topic(&settings.discovery_prefix);
    draft.require(is_plain, "discovery_prefix", "a topic without wildcards");
    let horizons: Vec<_> =
        draft.schemas("status")?.iter().map(|schema| schema.about.json()["horizon"].to_string()).collect();
    if BTreeSet::from_iter(&horizons).len() < horizons.len() {
        let hint = "give each its own `home_assistant` stage, with a `name`";
        draft.problem(Spot::Value(&["inputs"]), "two of these predict equally far ahead", hint);
    }
    let is_presence = draft.schemas("status")?.iter().all(|schema| schema.about.json()["target"] == "presence");
    draft.require(is_presence, "inputs", "stages that predict presence; an `mqtt_sink` publishes other predictions");
    Some(vec![Member::new(&settings, []).based_on((&settings.discovery_prefix, &settings.name))])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let Opening { plan, node, .. } = opening;
    let stream = |input: &flow::plan::Input| {
        Some(plan.outlet(input.from))
            .filter(|outlet| outlet.port == "status")
            .map(|own| own.schema.about.read::<Stream>())
    };
    let streams = node.inputs.iter().map(|input| stream(input).transpose()).collect::<Result<_, _>>()?;
    let (first, (broker, topics)) = (opening.about::<Stream>("status")?, opening.settings::<Settings>()?.place(plan)?);
    let gateway = crate::live::pace(plan);
    let expiry = Span(3 * first.step.0 + gateway.unwrap_or_default().0 + Span::seconds(10).0);
    let (houses, availability) = Default::default();
    let follows_clock = gateway.is_some();
    Ok(Operator::service(Showing { broker, topics, streams, expiry, follows_clock, houses, availability, board: None }))
}

struct Showing {
    broker: Broker,
    topics: Topics,
    /// By input. That of motion has none.
    streams: Vec<Option<Stream>>,
    /// After this long with no row, a house is unavailable.
    expiry: Span,
    /// Whether rows are about the present, so that old ones, as from the history, are not to be shown.
    follows_clock: bool,
    /// Each with the start of the last step in which it had motion.
    houses: BTreeMap<Key, Time>,
    availability: String,
    board: Option<Board>,
}

fn state(entity: Entity, status: &Status, has_moved: bool) -> String {
    let switch = |is_on: bool| if is_on { "ON" } else { "OFF" }.to_owned();
    let percent = |share: f64| format!("{:.0}", 100.0 * share);
    let state = match entity {
        Entity::Occupancy => {
            [has_moved.then_some(true), status.label, status.predicted].into_iter().max().flatten().map(switch)
        }
        Entity::Forecast(_) => status.predicted.map(switch),
        Entity::Probability | Entity::ForecastProbability(_) => status.probability.map(percent),
        Entity::Model => Some(status.model.clone()),
        Entity::Learning => Some(percent(status.progress)),
        Entity::Score => status.mcc.map(|mcc| format!("{mcc:.2}")),
    };
    state.unwrap_or(UNKNOWN.into())
}

impl Showing {
    fn entities(&self) -> Vec<Entity> {
        self.streams.iter().flatten().flat_map(|stream| Entity::of(stream.horizon)).collect()
    }

    fn announce(&mut self, house: &Key, entries: &mut Vec<(String, Entry)>) {
        if !self.houses.contains_key(house) {
            self.houses.insert(house.clone(), Time::START);
            for entity in self.entities() {
                let (topic, payload) = self.topics.announce(house.as_str(), entity, &self.availability, self.expiry);
                entries.push((topic, Entry { payload, until: None }));
            }
        }
    }
}

impl Service for Showing {
    fn start(&mut self, start: Start, _: &Json) -> Result<(), Error> {
        self.availability = format!("{AVAILABILITY}/{}", start.name);
        let frame =
            Frame { topics: self.topics.clone(), availability: self.availability.clone(), entities: self.entities() };
        let board = Board::open(self.broker.clone(), start, frame)?;
        let known: Vec<_> = self.streams.iter().flatten().flat_map(|stream| stream.houses.keys().cloned()).collect();
        let mut entries = Vec::new();
        known.iter().for_each(|house| self.announce(house, &mut entries));
        self.board.insert(board).show(entries);
        Ok(())
    }

    fn call(&mut self, call: &Call, _: &mut Output) -> Result<(), Error> {
        let (mut entries, horizon) = (Vec::new(), self.streams[call.input].as_ref().map(|stream| stream.horizon));
        let latest: BTreeMap<_, _> = call.records.iter().map(|record| (&record.key, record)).collect();
        for (house, record) in latest {
            let life = if self.follows_clock { record.time + self.expiry - call.clock } else { self.expiry };
            // A house that only the history has gets no entities.
            if life <= Span::ZERO {
                continue;
            }
            self.announce(house, &mut entries);
            let until = Some(Instant::now() + Duration::from_micros(life.0.unsigned_abs()));
            let moved = self.houses.entry(house.clone()).or_default();
            let (shown, status) = match horizon.zip(Status::read(record)) {
                Some((horizon, status)) => (Entity::of(horizon), status),
                None => {
                    *moved = record.time;
                    (vec![Entity::Occupancy], Status::default())
                }
            };
            for entity in shown {
                // Motion takes a shorter way, so it can arrive before the row of the step that came before it.
                let payload = state(entity, &status, *moved >= record.time);
                entries.push((self.topics.state(house.as_str(), entity), Entry { payload, until }));
            }
        }
        if let Some(board) = &self.board {
            board.show(entries);
            call.is_last.then(|| board.flush());
        }
        Ok(())
    }
}

/// Takes the entities of a plan's `home_assistant` stages out of Home Assistant, and counts them.
pub fn forget(plan: &Plan) -> Result<usize, Error> {
    let mut count = 0;
    for id in plan.of_kind(KIND.name) {
        let (broker, topics) = Opening { plan, id, node: &plan.nodes[id] }.settings::<Settings>()?.place(plan)?;
        let (session, (found, heard)) = (
            Session { name: format!("forget{}", std::process::id()), in_flight: IN_FLIGHT, ..Session::default() },
            mpsc::channel(),
        );
        let filters = [topics.announcements(), format!("{AVAILABILITY}/+")];
        let publisher = Publisher::listening(&broker, session, &filters, move |own| _ = found.send(own))?;
        let (mut gone, mut online) = (BTreeSet::new(), BTreeSet::new());
        while let Ok(message) = heard.recv_timeout(Duration::from_secs(1)) {
            let topic = String::from_utf8_lossy(&message.topic).into_owned();
            if topic.starts_with(AVAILABILITY) {
                online.extend((message.payload.as_ref() == b"online").then_some(topic));
                continue;
            }
            gone.extend(availability_of(&message.payload).filter(|topic| topic.starts_with(AVAILABILITY)));
            count += usize::from(gone.insert(topic));
        }
        if !online.is_disjoint(&gone) {
            return Err(Error::failed(
                "the broker says that its run is going, which would announce them again; stop it first",
            ));
        }
        publisher.publish(
            gone.into_iter().map(|topic| Outgoing { topic, payload: Vec::new(), qos: 1, retain: true }).collect(),
        )?;
    }
    Ok(count)
}
