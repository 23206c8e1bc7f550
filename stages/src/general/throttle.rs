//! The kind `throttle`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Operator, Output, Record, Replica, Span, Spread, Stage, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Keyed;

/// Lets only so many records of each key pass in a period, which starts with the first. The rest go to the port `excess`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Throttle {
    /// How many pass.
    #[serde(default = "one")]
    limit: u64,
    /// The period.
    per: Span,
}

fn one() -> u64 {
    1
}

impl Blueprint for Throttle {
    const NAME: &'static str = "throttle";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(self.per > Span::ZERO, "per", "longer than nothing")?;
        Fault::unless(self.limit > 0, "limit", "at least 1")?;
        site.output(site.input());
        site.port("excess", site.input());
        Ok(Operator::stage(self))
    }
}

impl Stage for Throttle {
    type State = Keyed<u64>;

    fn record(&self, counts: &mut Keyed<u64>, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        counts.forget(record.time);
        let before =
            counts.update(&record.key, record.time + self.per, |count, _| std::mem::replace(count, *count + 1));
        out.send(usize::from(before >= self.limit), record);
        Ok(())
    }

    fn adopt(&self, counts: &mut Keyed<u64>, other: Keyed<u64>, replica: &Replica) -> Result<(), Error> {
        counts.adopt(other, |key| replica.owns(key));
        Ok(())
    }

    fn holds(&self, _: &Keyed<u64>) -> Option<Time> {
        Some(Time::END)
    }
}
