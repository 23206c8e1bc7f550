//! The messages of a Smart Green Homes log, which the simulator sends too.

use std::collections::HashMap;

use serde_json::Value as Json;
use stages::gateway::Sample;

use crate::{Channel, Name, Shaping};

/// How these logs say that a sensor gave no reading.
const NO_READING: f64 = -99.0;

/// Visits each reading of a message. Those of the weather service are called `weather.KEY`.
pub(crate) fn each(message: &Json, mut visit: impl FnMut(&str, &Json)) {
    let is_weather = message.get("description").is_some();
    for (key, value) in
        message.as_object().into_iter().flatten().filter(|(_, value)| value.as_f64() != Some(NO_READING))
    {
        if is_weather { visit(&["weather.", key].concat(), value) } else { visit(key, value) }
    }
}

pub(crate) fn name(key: &str) -> Name {
    if key.starts_with("weather.") { Name::column(key) } else { Name::property("", key) }
}

pub(crate) struct Messages {
    shaping: Shaping,
    channels: HashMap<String, Vec<Channel>>,
}

impl Messages {
    pub fn new(shaping: Shaping) -> Self {
        Self { shaping, channels: HashMap::new() }
    }

    pub fn read(&mut self, message: &Json, samples: &mut Vec<Sample>) -> Result<(), String> {
        let mut read = Ok(());
        each(message, |key, value| {
            if !self.channels.contains_key(key) {
                self.channels.insert(key.into(), self.shaping.channels(&name(key)));
            }
            for channel in &self.channels[key] {
                match channel.json(value) {
                    Ok(sample) => samples.extend(sample),
                    Err(reason) => read = Err(format!("in `{key}`, {reason}")),
                }
            }
        });
        read
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Dataset;

    fn read(message: Json) -> Result<Vec<(String, f64)>, String> {
        let (shaping, mut samples) = (Dataset::simulated().shaping(), Vec::new());
        Messages::new(shaping.clone()).read(&message, &mut samples)?;
        Ok(samples
            .iter()
            .map(|sample| (shaping.fields[usize::from(sample.field)].name.clone(), sample.value))
            .collect())
    }

    #[test]
    fn the_same_key_is_indoor_or_outdoor_by_its_message() {
        assert_eq!(read(json!({"temperature": 21.5, "humidity": null})).unwrap(), [("temperature".into(), 21.5)]);
        let weather = json!({"description": "", "temperature": 9, "pressure": -99.0});
        assert_eq!(read(weather).unwrap(), [("out_temperature".into(), 9.0)]);
    }

    #[test]
    fn contact_means_closed_and_a_status_holds_no_reading() {
        assert_eq!(read(json!({"contact": true})).unwrap(), [("door_open".into(), 0.0)]);
        assert_eq!(read(json!({"state": "online"})).unwrap(), []);
        assert!(read(json!({"humidity": "damp"})).unwrap_err().starts_with("in `humidity`, `damp` is not"));
    }
}
