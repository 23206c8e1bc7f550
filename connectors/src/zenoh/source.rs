//! The kind `zenoh_source`.

use flow::Operator;
use flow::plan::{Blueprint, Fault, Site, Takes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::payload::Decoding;
use zenoh::key_expr::KeyExpr;

use super::{Endpoints, Subscription};
use crate::message;

/// Subscribes to Zenoh keys. Each sample is a record with the sample's key.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Source {
    #[serde(flatten)]
    endpoints: Endpoints,
    /// Key expressions, with the wildcards `*` and `**`.
    topics: Vec<String>,
    #[serde(flatten)]
    decoding: Decoding,
}

impl Blueprint for Source {
    const NAME: &'static str = "zenoh_source";
    const TAKES: Takes = Takes::Nothing;
    const ACCESS: &[&str] = &Endpoints::KEYS;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        self.endpoints.check()?;
        let are_sound = self.topics.iter().all(|key| KeyExpr::autocanonize(key.clone()).is_ok());
        let rule = "a list of key expressions such as [\"telemetry/**\"]";
        Fault::unless(are_sound && !self.topics.is_empty(), "topics", rule)?;
        Ok(Operator::stage(message::listen(site, &self.decoding, Subscription::new(self.endpoints, self.topics))?))
    }
}
