//! Averages the homes' weights at the end of each period, and tells all homes the result.

use std::collections::BTreeMap;

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Error, Key, Operator, Output, Record, Reject, Span, Stage, Time};
use models::federated::{Federation, Weights};
use serde::{Deserialize, Serialize};

use super::{Bulletin, Party, Update, messages};
use crate::round::{SHARED, message};

pub const KIND: Kind = Kind::new::<Settings>("averager", plan, open).reads(&["updates"]);

/// No batcher cuts a larger batch, so no update may count for more.
const MOST_EXAMPLES: u32 = crate::round::MOST_ROWS as u32;

/// Averages the weights of a `federated_trainer` over all homes, each by its number of examples.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    /// The time between two averages. Each takes every house's latest weights since the one before.
    pub every: Span,
    /// An average waits until this many homes have sent weights, since that of one home would be its own.
    pub min_homes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { every: Span::days(1), min_homes: 2 }
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    draft.require(settings.every > Span::ZERO, "every", "above zero");
    if draft.home.is_some() {
        let hint = "give it `per_home = false`, and no home as its `host`";
        draft.problem(Spot::Value(&["per_home"]), "one averager serves all homes", hint);
        return None;
    }
    let parties =
        draft.schemas("updates")?.iter().map(|own| own.about.read::<Party>().ok()).collect::<Option<Vec<_>>>()?;
    let mut models: BTreeMap<_, Vec<&Party>> = BTreeMap::new();
    parties.iter().for_each(|party| models.entry(party.name()).or_default().push(party));
    let live = parties.first()?.stream.live;
    let complaint = |(name, own): (&&str, &Vec<&Party>)| {
        let twice = own.iter().enumerate().find(|(at, party)| own[..*at].iter().any(|other| other.home == party.home));
        let unlike = own.iter().find(|other| other.basis() != own[0].basis() || other.stream.live != live);
        match (twice, unlike) {
            (Some((_, Party { home, .. })), _) => {
                Some(format!("`{name}` of `{home}` comes in twice; give each stage its own averager"))
            }
            (_, Some(Party { home, .. })) => Some(format!(
                "`{name}` of `{home}` cannot be averaged with that of `{}`: all need the same features, step, target and size, and all or none be live",
                own[0].home
            )),
            (None, None) => None,
        }
    };
    if let Some(message) = models.iter().find_map(complaint) {
        draft.problem(Spot::Value(&["inputs"]), message, "");
    }
    let homes = models.values().map(Vec::len).min()?;
    draft.require(
        (1..=homes).contains(&settings.min_homes),
        "min_homes",
        &format!("from 1 to the number of homes, which is {homes}"),
    );
    let basis: Vec<_> = models.values().map(|own| own[0].basis()).collect();
    let member = Member::new(&settings, [Port::new("averages", messages()).split()]).based_on(basis);
    Some(vec![Member { unawaited: live.then_some("updates"), ..member }])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let readers =
        opening.readers("averages").filter_map(|(outlet, node)| Some((outlet, node.member.clone()?))).collect();
    let mut averager =
        Averager { settings: opening.settings()?, readers, parties: Vec::new(), federations: BTreeMap::new() };
    for input in &opening.node.inputs {
        let party = opening.plan.outlet(input.from).schema.about.read::<Party>()?;
        if !averager.federations.contains_key(party.name()) {
            averager.federations.insert(party.name(), party.federation(0)?);
        }
        averager.parties.push((party.name(), party.home));
    }
    Ok(Operator::stage(averager))
}

pub(super) struct Averager {
    pub settings: Settings,
    /// Each outlet, with the model of the trainer that reads it.
    pub readers: Vec<(usize, String)>,
    /// The model and the home behind each input.
    pub parties: Vec<(&'static str, String)>,
    /// By model.
    pub federations: BTreeMap<&'static str, Federation>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    /// What no average has taken yet, by model, home and house.
    pending: BTreeMap<String, BTreeMap<String, BTreeMap<Key, Weights>>>,
    /// The end of the period in which the last of that came.
    due: Option<Time>,
    /// That of the last bulletin.
    until: Option<Time>,
    updates: u64,
    averages: u64,
}

impl Averager {
    fn end_of_period(&self, time: Time) -> Time {
        time.floor(self.settings.every) + self.settings.every
    }

    fn announce(
        &self,
        state: &mut State,
        time: Time,
        averages: BTreeMap<String, Weights>,
        out: &mut Output,
    ) -> Result<(), Error> {
        let until = *state.until.insert(self.end_of_period(time));
        for (outlet, model) in &self.readers {
            out.send(
                *outlet,
                message(&SHARED.into(), time, &Bulletin { average: averages.get(model).cloned(), until })?,
            );
        }
        Ok(())
    }

    /// Sends the averages that are due by `now`.
    fn close(&self, state: &mut State, now: Time, out: &mut Output) -> Result<(), Error> {
        let Some(due) = state.due.take_if(|due| *due <= now) else { return Ok(()) };
        let complete = state.pending.extract_if(.., |_, homes| homes.len() >= self.settings.min_homes);
        let average = |(model, homes): (_, BTreeMap<_, BTreeMap<_, _>>)| {
            Some((model, Weights::average(&Vec::from_iter(homes.values().flat_map(BTreeMap::values)))?))
        };
        let averages: BTreeMap<_, _> = complete.filter_map(average).collect();
        state.averages += averages.len() as u64;
        if averages.is_empty() { Ok(()) } else { self.announce(state, due, averages, out) }
    }

    fn read(&self, model: &str, record: &Record) -> Result<Update, Error> {
        let update = record.values[0].unpack()?;
        if let Update::Trained(weights) = &update {
            self.federations[model].check(weights).map_err(Error::failed)?;
            if weights.examples > MOST_EXAMPLES {
                return Err(Error::failed("the weights claim more examples than a batch can have"));
            }
        }
        Ok(update)
    }
}

impl Stage for Averager {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        self.close(state, record.time, out)?;
        let (model, home) = &self.parties[input];
        match self.read(model, &record) {
            Ok(Update::Waiting) if state.until.is_some_and(|until| record.time < until) => {}
            Ok(Update::Waiting) => self.announce(state, record.time, BTreeMap::new(), out)?,
            Ok(Update::Trained(weights)) => {
                let homes = state.pending.entry(model.to_string()).or_default();
                homes.entry(home.clone()).or_default().insert(record.key, weights);
                (state.due, state.updates) = (Some(self.end_of_period(record.time)), state.updates + 1);
            }
            Err(error) => {
                let origin = format!("`{model}` of home `{home}`");
                out.reject(Reject { origin, reason: error.to_string(), text: record.time.to_string() });
            }
        }
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        self.close(state, time, out).map(|()| time)
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "updates": state.updates, "averages": state.averages })
    }
}
