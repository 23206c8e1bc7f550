//! Merges the rows of several houses into one stream, in time order.

use flow::plan::{Draft, Kind, Member, Port, Spot};
use flow::{Error, Operator, Output, Record, Spread, Stage};
use serde::{Deserialize, Serialize};

use crate::Stream;

pub const KIND: Kind = Kind::new::<Settings>("aggregator", plan, |_| Ok(Operator::stage(Aggregator))).reads(&["rows"]);

/// Merges the rows of several houses into one stream, in time order.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {}

struct Aggregator;

impl Stage for Aggregator {
    type State = ();

    /// So the stream is the same however its houses are spread over gateways.
    const BY_KEY: bool = true;

    fn record(&self, (): &mut (), _: usize, row: Record, out: &mut Output) -> Result<(), Error> {
        out.send(0, row);
        Ok(())
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    let schemas = draft.schemas("rows")?;
    let mut merged = schemas.first()?.about.read::<Stream>().ok()?;
    for schema in &schemas[1..] {
        let stream = schema.about.read::<Stream>().ok()?;
        if (&schema.columns, stream.step, &stream.fields) != (&schemas[0].columns, merged.step, &merged.fields) {
            draft.problem(Spot::Value(&["inputs"]), "these rows differ in their fields or step", "make them alike");
        }
        if stream.target != merged.target {
            draft.problem(Spot::Value(&["inputs"]), "these rows differ in their `target`", "make them alike");
        }
        if stream.live || merged.live {
            let hint = "list all houses in its `houses`";
            draft.problem(Spot::Value(&["inputs"]), "a live gateway cannot be merged with another", hint);
        }
        for (house, zone) in stream.houses {
            if merged.houses.insert(house.clone(), zone).is_some() {
                draft.problem(Spot::Value(&["inputs"]), format!("the house `{house}` comes in twice"), "");
            }
        }
        merged.simulated |= stream.simulated;
        merged.credits.extend(stream.credits);
    }
    merged.credits.sort();
    merged.credits.dedup();
    Some(vec![
        Member::new(&settings, [Port::new("rows", schemas[0].clone().about(&merged))])
            .spread(Spread::Never("it makes one stream of all houses")),
    ])
}
