//! From the values in a message or a line to the fields of a reading.

use flow::Value;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::FieldKind;

use crate::cell::{self, Decimal};

/// How Smart Green Homes logs say that a sensor gave no reading.
const NO_READING: f64 = -99.0;

/// One field of a row, and where its values come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Field {
    pub name: String,
    /// A column, a key of a sensor's message, or `weather.` and a key of a weather message. By default, `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(default)]
    pub kind: FieldKind,
    /// Whether a flag is on when its source is off.
    #[serde(default)]
    pub invert: bool,
}

impl Field {
    pub fn source(&self) -> &str {
        self.from.as_deref().unwrap_or(&self.name)
    }

    pub fn value(&self, number: Result<Option<f64>, String>) -> Result<Value, String> {
        Ok(match number.map_err(|reason| format!("in `{}`, {reason}", self.source()))? {
            None => Value::Null,
            Some(number) if self.kind == FieldKind::Flag => Value::Flag((number != 0.0) != self.invert),
            Some(number) => Value::Number(number),
        })
    }
}

/// The values of these fields in one message of a Smart Green Homes log.
pub(crate) fn read_message(message: &Json, fields: &[Field]) -> Result<Vec<Value>, String> {
    read_keys(message, fields, true)
}

/// Only such a log has weather messages among its sensors', and a number that means no reading.
pub(crate) fn read_keys(message: &Json, fields: &[Field], is_log: bool) -> Result<Vec<Value>, String> {
    let message = message.as_object().ok_or("the message is not a JSON object")?;
    let is_weather = is_log && message.contains_key("description");
    let value = |field: &Field| {
        let key = field
            .source()
            .strip_prefix("weather.")
            .map_or((!is_weather).then_some(field.source()), |key| is_weather.then_some(key));
        let number = match key.and_then(|key| message.get(key)) {
            None | Some(Json::Null) => Ok(None),
            Some(Json::String(text)) => cell::number(text, Decimal::Point),
            Some(other) => cell::number(&other.to_string(), Decimal::Point),
        };
        field.value(number.map(|number| number.filter(|number| !is_log || *number != NO_READING)))
    };
    fields.iter().map(value).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Dataset;

    fn read(message: Json) -> Result<Vec<(String, f64)>, String> {
        let fields = Dataset::simulated().fields();
        let values = read_message(&message, &fields)?;
        Ok(fields.into_iter().zip(values).filter_map(|(field, value)| Some((field.name, value.number()?))).collect())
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
