//! The kind `mqtt_source`.

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Operator, Spread};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::payload::Decoding;

use super::{Access, Subscription, Version, at_least_once};
use crate::message;

/// Subscribes to MQTT topics. Each message is a record whose key is its topic, and is acknowledged once it is on disk.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Source {
    #[serde(flatten)]
    access: Access,
    /// Topic filters, with the wildcards `+` and `#`.
    topics: Vec<String>,
    /// The quality of service, from 0 to 2.
    #[serde(default = "at_least_once")]
    qos: u8,
    /// The version of MQTT.
    #[serde(default)]
    version: Version,
    /// The name of a shared subscription. The broker gives each message to one of the stages that have it.
    share: Option<String>,
    /// Whether to take the retained messages, which a broker repeats at each connection.
    #[serde(default = "yes")]
    retained: bool,
    #[serde(flatten)]
    decoding: Decoding,
}

fn yes() -> bool {
    true
}

impl Source {
    fn filters(&self) -> Vec<String> {
        let prefix = self.share.as_ref().map(|group| format!("$share/{group}/")).unwrap_or_default();
        self.topics.iter().map(|filter| format!("{prefix}{filter}")).collect()
    }
}

impl Blueprint for Source {
    const NAME: &'static str = "mqtt_source";
    const TAKES: Takes = Takes::Nothing;
    const ACCESS: &[&str] = &Access::KEYS;

    fn spread(&self) -> Spread {
        if self.share.is_some() {
            Spread::Outside { lasting: true }
        } else {
            Spread::Never("without a `share` each would get every message")
        }
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let are_sound = !self.topics.is_empty() && self.topics.iter().all(|filter| rumqttc::valid_filter(filter));
        Fault::unless(are_sound, "topics", "a list of filters such as [\"telemetry/#\"]")?;
        Fault::unless(self.qos <= 2, "qos", "0, 1 or 2")?;
        let is_plain = |group: &String| !group.is_empty() && !group.contains(['/', '+', '#']);
        Fault::unless(self.share.iter().all(is_plain), "share", "a name without `/`, `+` and `#`")?;
        let mut subscription = Subscription::new(self.access.broker(&site.path(""))?, self.filters());
        subscription.former = site.former::<Self>().flat_map(|former| former.filters()).collect();
        (subscription.qos, subscription.version) = (self.qos, self.version);
        let mut stage = message::listen(site, &self.decoding, subscription)?;
        if !self.retained {
            stage.is_unwanted = message::is_retained;
        }
        Ok(Operator::stage(stage))
    }
}
