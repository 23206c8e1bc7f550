//! The messages of a Smart Green Homes log, which the simulator sends too.

use std::collections::HashMap;

use serde_json::Value as Json;
use stages::gateway::Sample;

use crate::{Channel, Name, Shaping};

/// How these logs say that a sensor gave no reading.
const NO_READING: f64 = -99.0;

pub(crate) struct Messages {
    shaping: Shaping,
    /// By key: for a sensor's messages, and for the weather's.
    channels: [HashMap<String, Vec<Channel>>; 2],
}

impl Messages {
    pub fn new(shaping: Shaping) -> Self {
        Self { shaping, channels: Default::default() }
    }

    pub fn read(&mut self, message: &Json, samples: &mut Vec<Sample>) -> Result<(), String> {
        let message = message.as_object().ok_or("the message is not a JSON object")?;
        let is_weather = message.contains_key("description");
        let known = &mut self.channels[usize::from(is_weather)];
        for (key, value) in message.iter().filter(|(_, value)| value.as_f64() != Some(NO_READING)) {
            if !known.contains_key(key) {
                let name = if is_weather { Name::column(&format!("weather.{key}")) } else { Name::property("", key) };
                known.insert(key.clone(), self.shaping.channels(&name));
            }
            for channel in &known[key] {
                samples.extend(channel.json(value).map_err(|reason| format!("in `{key}`, {reason}"))?);
            }
        }
        Ok(())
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
