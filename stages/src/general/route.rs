//! The kind `route`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Spread};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::Further;
use crate::{Expression, Ordered, each};

/// Sends each record on the first port whose expression is true, or else on the port `other`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// Ports with their expressions, such as `{ hot = "temperature > 25" }`. A later stage reads `route.hot`.
    routes: Ordered<String>,
}

impl Blueprint for Route {
    const NAME: &'static str = "route";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let mut conditions = Vec::new();
        for (port, text) in &self.routes.0 {
            let is_plain =
                !port.is_empty() && port.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
            Fault::unless(
                is_plain && port != "other",
                "routes",
                "named with letters, digits and `_`, and not `other`",
            )?;
            conditions.push(Expression::condition(&["routes", port], text, &site.input())?);
            site.port(port, site.input());
        }
        site.port("other", site.input());
        Ok(each(site.input(), move |record| {
            let mut further = Further::default();
            for (port, condition) in conditions.iter().enumerate() {
                if condition.is_true(record, &mut further)? {
                    return Ok(Some(port));
                }
            }
            Ok(Some(conditions.len()))
        }))
    }
}
