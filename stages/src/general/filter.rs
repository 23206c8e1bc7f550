//! The kind `filter`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Spread};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::Further;
use crate::{Expression, each};

/// Passes on the records for which an expression is true.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// Such as `"temperature > 25"`. Null counts as false.
    keep: String,
}

impl Blueprint for Filter {
    const NAME: &'static str = "filter";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let keep = Expression::condition(&["keep"], &self.keep, &site.input())?;
        site.output(site.input());
        Ok(each(site.input(), move |record| Ok(keep.is_true(record, &mut Further::default())?.then_some(0))))
    }
}
