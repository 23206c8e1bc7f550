//! A pipeline for the sensors on a broker.

use std::collections::BTreeSet;
use std::time::Duration;

use connectors::mqtt::Access;
use connectors::{Discovered, discover};
use flow::plan::suggest;
use serde_json::json;

use super::{Arguments, HOME, assignment};
use crate::{Failure, tell};

/// Enough for what is retained, which includes zigbee2mqtt's list of devices.
const LISTENING: Duration = Duration::from_secs(3);

fn some(names: &BTreeSet<String>) -> String {
    let more = names.len().checked_sub(5).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    names.iter().take(5).cloned().chain(more).collect::<Vec<_>>().join(", ")
}

/// What is predicted, if it is not the usual motion sensors.
fn label(wanted: &[String], found: &Discovered) -> Result<Vec<String>, Failure> {
    if let Some(unknown) = wanted.iter().find(|own| !found.names.iter().any(|name| name.is_of(own))) {
        let known: Vec<_> = found.motion.iter().chain(&found.people).collect();
        return Err(Failure::call(format!("the broker has no sensor `{unknown}`; {}", suggest(unknown, &known))));
    }
    Ok(if wanted.is_empty() && found.motion.is_empty() {
        found.people.iter().cloned().collect()
    } else {
        wanted.into()
    })
}

/// The pipeline, and what to tell about it.
pub(super) fn pipeline(address: &str, arguments: &Arguments) -> Result<(String, String), Failure> {
    let broker = Access { broker: address.into(), ..Access::default() }.broker("".as_ref());
    let broker = broker.map_err(|fault| Failure::call(fault.message))?;
    tell(format_args!("Listening to {} for {} seconds", broker.address, LISTENING.as_secs()));
    let found = discover(broker, LISTENING)?;
    let (label, mut keys, mut notes) = (label(&arguments.label, &found)?, String::new(), Vec::new());
    if !found.topics.is_empty() {
        keys += &assignment("topics", &json!(found.topics));
    }
    keys.extend(arguments.timezone.as_ref().map(|zone| assignment("timezone", &json!(zone))));
    keys.extend((!label.is_empty()).then(|| format!("# What is predicted.\n{}", assignment("label", &json!(label)))));
    notes.extend(found.fields.iter().map(|(field, names)| format!("{field}: {}", some(names))));
    notes.push(match Some(BTreeSet::from_iter(label)).filter(|own| !own.is_empty()).unwrap_or(found.motion) {
        none if none.is_empty() => "No motion sensor has spoken yet. Learning starts once one does.".into(),
        names => format!("Label, on when any of these is: {}", some(&names)),
    });
    notes.extend((!found.unused.is_empty()).then(|| format!("Left out: {}", some(&found.unused))));

    let mut text = HOME.replacen("# Days are", &format!("{keys}# Days are"), 1);
    if arguments.timezone.is_some() {
        text = text.split_inclusive('\n').filter(|line| !line.starts_with("# Days are")).collect();
    }
    let first = if address.contains('@') {
        notes.push("The password is not in the file, which takes the address from MQTT_URL.".into());
        "MQTT_URL=… "
    } else {
        let lines = text.split_inclusive('\n').filter(|line| !line.contains("MQTT_URL="));
        text = lines.collect::<String>().replace("\"${MQTT_URL}\"", &json!(address).to_string());
        ""
    };
    Ok((text, format!("{}\nWrote pipeline.toml. Next: {first}mlflow-iot run pipeline.toml", notes.join("\n"))))
}
