//! JSON that is kept for long and seldom read.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// It is stored and compared as the JSON itself. As text it takes a fraction of a tree's memory, which counts since
/// each process holds the whole plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Json", into = "Json")]
pub struct JsonText(Arc<str>);

impl JsonText {
    pub fn read<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.0)
    }

    pub fn json(&self) -> Json {
        self.read().unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for JsonText {
    fn default() -> Self {
        Json::Null.into()
    }
}

impl From<Json> for JsonText {
    fn from(json: Json) -> Self {
        Self(json.to_string().into())
    }
}

impl From<JsonText> for Json {
    fn from(text: JsonText) -> Self {
        text.json()
    }
}

impl PartialEq for JsonText {
    /// The order of an object's keys does not count.
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || (self.0.len() == other.0.len() && self.json() == other.json())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_is_stored_and_compared_as_the_json_that_it_holds() {
        let json = json!({ "step": "1m", "rates": [0.1, 1e-300, u64::MAX] });
        let text = JsonText::from(json.clone());
        assert_eq!(json!(text), json);
        assert_eq!(JsonText::deserialize(json!({ "rates": json["rates"], "step": "1m" })).unwrap(), text);
        assert_ne!(JsonText::from(json!({ "step": "2m", "rates": json["rates"] })), text);
    }
}
