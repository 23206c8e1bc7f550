//! The kinds `merge` and `discard`, which have no settings.

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Operator, Spread};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::each;

/// Merges inputs with the same fields into one stream, in time order.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Merge {}

impl Blueprint for Merge {
    const NAME: &'static str = "merge";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        site.output(site.input());
        Ok(Operator::stage(flow::Merge))
    }
}

/// Takes records and keeps only their count and digest.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Discard {}

impl Blueprint for Discard {
    const NAME: &'static str = "discard";
    const TAKES: Takes = Takes::Apart;

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Ok(each(site.input(), |_| Ok(None)))
    }
}
