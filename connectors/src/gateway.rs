//! The `gateway` kind in full: live if it names a `broker`, and otherwise a replay.

use std::collections::BTreeMap;
use std::path::PathBuf;

use datasets::{Shapes, Shaping, ZIGBEE};
use flow::plan::{Draft, Feed, Kind, Member, Opening, Port, Spot};
use flow::{Error, Operator, Span};
use serde::{Deserialize, Serialize};
use stages::Stream;

use crate::houses::{Houses, Message, Ticker};
use crate::mqtt::{Broker, Subscription};

pub const KIND: Kind = Kind { plan, open, ..datasets::GATEWAY };

const KEYS: [&str; 9] = [
    "broker",
    "broker_user",
    "broker_password_file",
    "broker_ca",
    "broker_cert",
    "broker_key",
    "houses",
    "time",
    "lateness",
];

#[derive(Deserialize)]
struct Settings {
    broker: String,
    broker_user: Option<String>,
    broker_password_file: Option<PathBuf>,
    broker_ca: Option<PathBuf>,
    broker_cert: Option<PathBuf>,
    broker_key: Option<PathBuf>,
    /// Each house's topic filters.
    houses: BTreeMap<String, Vec<String>>,
    /// The key that holds a message's own time. Without it, a message has the time at which it arrived.
    time: Option<String>,
    /// For how long after its end a step waits for messages.
    lateness: Option<Span>,
}

#[derive(Serialize, Deserialize)]
struct Live {
    broker: Broker,
    houses: Houses,
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    if draft.table().get_ref().get("broker").is_none() {
        return (datasets::GATEWAY.plan)(draft);
    }
    let settings: Option<Settings> = draft.take(&KEYS);
    if draft.surroundings.data.is_some() {
        return (datasets::GATEWAY.plan)(draft);
    }
    let (shapes, settings) = Shapes::read(draft).zip(settings)?;
    draft.require_single();
    let is_sound = |(house, filters): (&String, &Vec<String>)| {
        !house.is_empty()
            && !filters.is_empty()
            && filters.iter().all(|filter| rumqttc::valid_filter(filter) && !filter.starts_with('$'))
    };
    let rule = "a table of houses with their topics, such as { home = [\"zigbee2mqtt/+\"] }";
    draft.require(!settings.houses.is_empty() && settings.houses.iter().all(is_sound), "houses", rule);
    let lateness = settings.lateness.unwrap_or(if settings.time.is_some() { Span::seconds(5) } else { Span::ZERO });
    draft.require(lateness <= Span::hours(1), "lateness", "at most an hour");
    let has_identity = settings.broker_cert.is_some();
    let is_whole = has_identity == settings.broker_key.is_some() && (settings.broker_ca.is_some() || !has_identity);
    draft.require(is_whole, "broker_cert", "given together with `broker_key` and `broker_ca`");

    let shapings: Vec<Shaping> = shapes.of(draft, &ZIGBEE, settings.houses.keys());
    let address =
        settings.broker.parse().map_err(|reason: String| draft.problem(Spot::Value(&["broker"]), reason, "")).ok()?;
    let place = |path: Option<PathBuf>| std::path::absolute(draft.surroundings.folder.join(path?)).ok();
    let broker = Broker {
        address,
        user: settings.broker_user,
        password_file: place(settings.broker_password_file),
        authority: place(settings.broker_ca),
        identity: place(settings.broker_cert).zip(place(settings.broker_key)),
    };
    if let Err(error) = broker.options("check".into(), 0) {
        draft.problem(Spot::Value(&["broker"]), error.to_string(), "");
    }
    let zones =
        settings.houses.keys().zip(&shapings).map(|(house, shaping)| (house.as_str().into(), shaping.timezone.clone()));
    let stream = Stream { houses: zones.collect(), live: true, ..shapings.first()?.stream("") };
    let shaping = shapings.into_iter().next()?;
    let live = Live {
        broker,
        houses: Houses {
            topics: settings.houses,
            zones: stream.houses.clone(),
            time: settings.time,
            lateness,
            shaping,
        },
    };
    let feed = Feed { settings: serde_json::json!(live), port: Port::new("messages", Message::schema()), live: true };
    Some(vec![Member {
        feed: Some(feed),
        ..Member::new(&live, [Port::new("rows", stream.rows())]).based_on(stream.basis())
    }])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    if opening.node.settings.get("broker").is_none() {
        return (datasets::GATEWAY.open)(opening);
    }
    let Live { broker, houses } = opening.settings()?;
    if !opening.node.live {
        return Ok(Operator::stage(houses));
    }
    let mut filters: Vec<_> = houses.topics.values().flatten().cloned().collect();
    filters.sort();
    filters.dedup();
    Ok(Operator::listener(Subscription::new(broker, filters, Ticker::new(houses))))
}
