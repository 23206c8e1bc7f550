//! The topics on which a pipeline's own output could come back to its gateway.

use flow::plan::{Opening, OutletId};

use super::houses::Houses;

/// Filters for what the MQTT and Zenoh sinks behind a gateway's listener publish. A broker has many names, so the
/// sinks' addresses do not count.
pub(super) fn own_topics(Opening { plan, id, .. }: &Opening, houses: &Houses) -> Vec<String> {
    let is_behind = |sink: &usize| {
        plan.leading_to(&plan.nodes[*sink].inputs.iter().map(|input| input.from).collect::<Vec<OutletId>>())
            .contains(id)
    };
    let sinks = plan.of_kind("mqtt_sink").chain(plan.of_kind("zenoh_sink")).filter(is_behind);
    let known: Vec<_> = match houses.filters().any(|filter| filter.names_house()) {
        true => vec!["{house}"],
        false => houses.live.zones.keys().map(|house| house.as_str()).collect(),
    };
    let topics = sinks.filter_map(|sink| plan.nodes[sink].settings["topic"].as_str());
    topics.flat_map(|topic| known.iter().map(move |house| filter(topic, house))).collect()
}

fn filter(topic: &str, house: &str) -> String {
    let is_plain = house.chars().all(|letter| letter.is_alphanumeric() || " _-.".contains(letter));
    let topic = if is_plain { topic.replace("{house}", house).replace("{key}", house) } else { topic.into() };
    topic.split('/').map(|level| if level.contains('{') { "+" } else { level }).collect::<Vec<_>>().join("/")
}
