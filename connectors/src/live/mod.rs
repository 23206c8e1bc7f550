//! The `gateway` kind in full: live if it names a broker or Zenoh, fed by other stages if it has inputs, and otherwise
//! a replay.

mod discovery;
mod echoes;
mod fed;
mod houses;
#[cfg(test)]
mod tests;
mod ticker;
mod topics;
mod usual;

use std::collections::BTreeMap;
use std::path::PathBuf;

use datasets::{Devices, History, Layout, Shapes, Shaping};
use flow::plan::{ANY, Draft, Fault, Feed, Host, Kind, Member, Opening, Plan, Port};
use flow::{Error, Key, Listener, Operator, Schema, Span, Type};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use stages::Stream;

pub use self::discovery::{Discovered, discover};
use self::houses::Houses;
use self::ticker::Ticker;
use self::topics::Filter;
use crate::arrivals::Queued;
use crate::message::Message;
use crate::mqtt::{self, Access};
use crate::zenoh::{self, Endpoints};

pub const KIND: Kind = Kind { plan, open, settings: describe, ..datasets::GATEWAY }.may_read(&[ANY]);

/// The house of `topics` that name none.
const HOME: &str = "home";
const KEYS: [&str; 9] = ["topics", "houses", "devices", "exclude", "time", "clock", "lateness", "silence", "history"];
/// Those of a file's layout that a live gateway has no other use for. They describe its history.
const LAYOUT: [&str; 6] = ["files", "dates", "decimal", "house", "entity", "value"];

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Clock {
    /// The machine's, so that steps close when sensors are silent.
    #[default]
    Machine,
    /// The latest `time` in a message, for old data that is played into a broker. As in a replay, rows wait for training.
    Messages,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Settings {
    /// Live: the topic filters of the house `home`. In one, `{house}` or `{room}` stands for the part that names the house.
    /// By default, those of zigbee2mqtt and of Home Assistant's statestream.
    topics: Vec<String>,
    /// Live: further houses, each with its topic filters.
    houses: BTreeMap<String, Vec<String>>,
    /// Live: the devices and entities to use, in which `*` stands for anything. All by default.
    devices: Vec<String>,
    /// Live: those to leave out.
    exclude: Vec<String>,
    /// Live: the key with a message's own time. Without it, the time of arrival counts.
    time: Option<String>,
    /// Live: the clock by which steps close.
    clock: Clock,
    /// Live: for how long after its end a step waits for messages. `"5s"` with `time`, and otherwise `"0s"`.
    lateness: Option<Span>,
    /// Live: a house whose sensors have all said nothing for this long has no rows. `"2h"` by default.
    silence: Option<Span>,
    /// Live: a file or a folder of earlier readings to learn from first.
    history: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Live {
    #[serde(flatten)]
    access: Access,
    #[serde(flatten)]
    endpoints: Endpoints,
    topics: BTreeMap<String, Vec<String>>,
    zones: BTreeMap<Key, String>,
    devices: Vec<String>,
    exclude: Vec<String>,
    time: Option<String>,
    clock: Clock,
    lateness: Span,
    silence: Span,
    shaping: Shaping,
}

fn describe(generator: &mut SchemaGenerator) -> schemars::Schema {
    let mut whole = (datasets::GATEWAY.settings)(generator);
    for part in [Access::json_schema, Endpoints::json_schema, Settings::json_schema].map(|part| part(generator)) {
        let keys = part.get("properties").and_then(|keys| keys.as_object()).into_iter().flatten();
        if let Some(serde_json::Value::Object(all)) = whole.get_mut("properties") {
            keys.for_each(|(key, own)| _ = all.entry(key).or_insert(own.clone()));
        }
    }
    whole
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let has = |key: &str| draft.table().get_ref().get(key).is_some();
    let (has_broker, has_zenoh) = (has("broker"), Endpoints::KEYS.into_iter().any(has));
    if !has_broker && !has_zenoh {
        return if draft.inputs()?.is_empty() { (datasets::GATEWAY.plan)(draft) } else { fed::plan(draft) };
    }
    let access = if has_broker { draft.take::<Access>(&Access::KEYS) } else { Some(Access::default()) };
    let (endpoints, settings) = (draft.take::<Endpoints>(&Endpoints::KEYS), draft.take::<Settings>(&KEYS));
    if draft.surroundings.data.is_some() {
        return (datasets::GATEWAY.plan)(draft);
    }
    let layout = if settings.as_ref().is_some_and(|own| own.history.is_some()) {
        draft.take(&LAYOUT)?
    } else {
        Layout::default()
    };
    let (shapes, (access, endpoints), settings) = (Shapes::read(draft)?, access.zip(endpoints)?, settings?);
    draft.require_single();
    draft.require(has_broker != has_zenoh, "zenoh", "left out of a gateway that has a `broker`");
    draft.require(draft.inputs()?.is_empty(), "inputs", "left out of a gateway that reads from a broker");
    let reached = if has_broker { access.broker(&draft.surroundings.folder).map(drop) } else { endpoints.check() };
    reached.unwrap_or_else(|fault| draft.fault(fault));

    let Settings { topics, mut houses, devices, exclude, time, clock, lateness, silence, history } = settings;
    let are_sound = |filters: &Vec<String>| filters.iter().all(|filter| Filter::new(filter).is_some());
    draft.require(are_sound(&topics), "topics", "a list of filters such as [\"zigbee2mqtt/#\", \"homes/{house}/#\"]");
    let is_sound =
        |(house, filters): (&String, &Vec<_>)| !house.is_empty() && !filters.is_empty() && are_sound(filters);
    let rule = "a table of houses with their topics, such as { home = [\"zigbee2mqtt/+\"] }";
    draft.require(houses.iter().all(is_sound), "houses", rule);
    if !houses.is_empty() {
        let own = draft.own_houses(houses.keys().cloned().collect());
        houses.retain(|house, _| own.contains(house));
    }
    if houses.is_empty() || !topics.is_empty() {
        houses.entry(draft.home.map_or(HOME, Host::main_house).into()).or_default().extend(if topics.is_empty() {
            usual::TOPICS.map(String::from).into()
        } else {
            topics
        });
    }
    let lateness = lateness.unwrap_or(if time.is_some() { Span::seconds(5) } else { Span::ZERO });
    draft.require(lateness <= Span::hours(1), "lateness", "at most an hour");
    draft.require(clock == Clock::Machine || time.is_some(), "time", "given with `clock = \"messages\"`");

    let shaping = shapes.over(draft, usual::shaping());
    let usual_silence = Some(shaping.hold).filter(|hold| *hold < Span::FOREVER).unwrap_or_default().max(Span::hours(2));
    let names_house = |text: &String| Filter::new(text).is_some_and(|filter| filter.names_house());
    let mut known: Vec<_> =
        houses.iter().filter(|(_, own)| !own.iter().all(names_house)).map(|(house, _)| house).collect();
    if let Some(home) = draft.home.filter(|home| known.iter().any(|house| !home.has(house))) {
        let message = format!("`{}` has only patterns in its `houses`, and these topics name no house", home.name);
        draft.fault(
            Fault::at(&["topics"], message).hint("add a plain name to its `houses`, or `{house}` to the topics"),
        );
    }
    let takes_any = houses.values().flatten().any(names_house);
    match takes_any {
        true => known.extend(shapes.timezones.keys()),
        false => shapes.check_houses(draft, &known),
    }
    let zones: BTreeMap<Key, _> =
        known.iter().map(|house| (house.as_str().into(), shapes.of(house, &shaping).timezone)).collect();
    let stream = Stream { houses: zones.clone(), live: clock == Clock::Machine, history, ..shaping.stream([""; 0]) };

    let earlier = stream.history.clone().map(|history| {
        let houses = zones.iter().map(|(house, zone)| (house.to_string(), zone.clone())).collect();
        let devices = Devices { chosen: devices.clone(), excluded: exclude.clone() };
        History { history, layout, houses, takes_any, devices, shaping: shaping.clone() }
    });
    earlier.iter().for_each(|earlier| check_history(draft, earlier));
    let devices = if devices.is_empty() { vec!["*".into()] } else { devices };
    let silence = silence.unwrap_or(usual_silence);
    let live =
        Live { access, endpoints, topics: houses, zones, devices, exclude, time, clock, lateness, silence, shaping };
    let feed = |settings, port, live| Feed { settings, port, live, finite: false };
    let earlier = earlier.map(|own| feed(serde_json::json!(own), Port::new("history", stream.rows()), false));
    let messages = feed(serde_json::json!(live), Port::new("messages", Message::schema()), true);
    let motion = Schema::new([("present", Type::Flag)]).keyed("house");
    let member =
        Member::new(&live, [Port::new("rows", stream.rows()), Port::new("motion", motion)]).based_on(stream.basis());
    Some(vec![Member { feeds: earlier.into_iter().chain([messages]).collect(), spread: datasets::BY_HOMES, ..member }])
}

fn check_history(draft: &mut Draft, history: &History) {
    let folder = &draft.surroundings.folder;
    if draft.surroundings.runs && !folder.join(&history.history).exists() {
        return draft
            .note(format!("{} is missing, so only a run that has read it can go on", history.history.display()));
    }
    match history.check(folder) {
        Ok(notes) => notes.into_iter().for_each(|note| draft.note(note)),
        Err(error) => draft.fault(Fault::at(&["history"], error)),
    }
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let (settings, folder) = (&opening.node.settings, &opening.plan.local.folder);
    if settings.get("history").is_some() {
        return Ok(Operator::source(opening.settings::<History>()?.rows(folder.clone())));
    }
    if settings.get("lateness").is_none() {
        return if opening.node.inputs.is_empty() { (datasets::GATEWAY.open)(opening) } else { fed::open(opening) };
    }
    let mut houses = Houses::new(opening.settings()?);
    if !opening.node.live {
        houses.history = opening.input("history").ok();
        return Ok(Operator::stage(houses));
    }
    houses.own_topics = echoes::own_topics(opening, &houses);
    let listener: Box<dyn Listener> = match &houses.live {
        Live { access, .. } if !access.broker.is_empty() => {
            let broker = access.broker(folder).map_err(|fault| Error::failed(fault.message))?;
            let filters: std::collections::BTreeSet<_> = houses.filters().map(|filter| filter.mqtt.clone()).collect();
            Box::new(Queued::new(mqtt::Subscription::new(broker, filters.into_iter().collect())))
        }
        Live { endpoints, .. } => {
            let keys = houses.filters().map(Filter::zenoh).collect();
            Box::new(Queued::new(zenoh::Subscription::new(endpoints.clone(), keys)))
        }
    };
    Ok(Operator::listener(Ticker::new(houses, listener)))
}

/// The `lateness` of a plan's live gateway, if it has one that follows the machine's clock.
pub(crate) fn pace(plan: &Plan) -> Option<Span> {
    let live = plan.of_kind(KIND.name).find_map(|id| Live::deserialize(&plan.nodes[id].settings).ok())?;
    (live.clock == Clock::Machine).then_some(live.lateness)
}
