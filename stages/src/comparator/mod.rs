//! Decides at each cut which model serves, and says why.

mod contest;
mod decision;
mod scores;
mod seat;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use flow::plan::{Draft, Kind, Member, Node, Opening, Port};
use flow::{Effect, Error, Key, Operator, Output, Record, Replica, Schema, Spread, Stage, Time, Type, Value, state_of};
use serde::{Deserialize, Serialize};

use self::contest::{Contest, Entrant};
pub use self::decision::{Decision, Score};
use self::seat::{Seat, Seats, importance};
use crate::outputs::sigmoid;
use crate::predictor::Predictor;
use crate::round::{Advice, Answer, Brief, Occasion, Round, SHARED, message, trainers};
use crate::{SavedModel, Stream, Target};

pub const KIND: Kind = Kind::new::<Settings>("comparator", plan, open).reads(&["briefs", "answers"]);

/// The file of [`Decision`]s in a run's folder.
pub const ROUNDS: &str = "rounds.jsonl";
const VERDICTS: usize = 0;
const ADVICE: usize = 1;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Promote {
    /// A challenger must beat the champion's kind on the same rows. Models are calibrated, and thresholds tuned.
    Challenge,
    /// A model must beat the best MCC or RMSE of any earlier batch, and serves as it is, with a threshold of 0.5.
    BestSoFar,
}

/// Scores the trainers' answers on the same rows, decides which model serves, and says why.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The rule by which a model comes to serve.
    promote: Promote,
    /// The standard errors by which a challenger must lead.
    margin: f64,
    /// Whether a blend of the best models and the house's routine takes part.
    blend: bool,
    /// How far past the threshold the log-odds of presence must go to change the answer.
    hysteresis: f32,
    /// How many of its latest promoted models each house keeps on disk, and how many of the others.
    keep: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { promote: Promote::Challenge, margin: 3.0, blend: true, hysteresis: 0.1, keep: 10 }
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    draft.require((0.0..=100.0).contains(&settings.margin), "margin", "from 0 to 100");
    draft.require((0.0..=5.0).contains(&settings.hysteresis), "hysteresis", "from 0 to 5");
    draft.require(settings.keep > 0, "keep", "at least 1");
    let (schema, stream): (_, Stream) = draft.only("briefs")?;
    let file = folder(draft.twin.map(|_| draft.stage), draft.home.map(|home| home.name.as_str())).join(ROUNDS);
    let decisions = Port::new("decisions", Schema::new([("line", Type::Text)])).filed(file);
    let ports = [Port::new("verdicts", schema.clone()), Port::new("advice", schema), decisions];
    let spread = Spread::Never("it lends the shared model to all houses");
    Some(vec![Member::new(&settings, ports).based_on(stream.basis()).spread(spread)])
}

/// Where in the run's folder a comparator's rounds and models go. It gives its `stage` unless that is the first.
pub fn folder(stage: Option<&str>, home: Option<&str>) -> PathBuf {
    let inside = |outer: &str, name: Option<&str>| name.map(|name| Path::new(outer).join(name));
    inside("homes", home).into_iter().chain(inside("stages", stage)).collect()
}

/// What a trainer's model is called: its kind, unless another of the `trainers` has the same.
pub fn model_name<'a, 'b>(trainer: &'a Node, trainers: impl IntoIterator<Item = &'b Node>) -> &'a str {
    let is_alike = |other: &&Node| other.member == trainer.member && other.replica().is_first();
    let is_unique = trainers.into_iter().filter(is_alike).count() == 1;
    trainer.member.as_deref().filter(|_| is_unique).unwrap_or(trainer.whole_name())
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let all = || opening.inputs("answers").map(|(_, node)| node);
    let is_first = opening.plan.first_of_kind(KIND.name).any(|node| node == opening.id);
    let trainer = |(node, inputs): (&Node, _)| (node.name.clone(), (inputs, model_name(node, all()).into()));
    let trainers = trainers(opening.inputs("answers")).into_iter().map(trainer).collect();
    let mut stream: Stream = opening.about("briefs")?;
    Ok(Operator::stage(Comparator {
        settings: opening.settings()?,
        houses: std::mem::take(&mut stream.houses),
        stream,
        briefs: opening.input("briefs")?,
        trainers,
        folder: folder((!is_first).then_some(&opening.node.stage), opening.node.home.as_deref()),
        decisions: opening.readers("decisions").next().map(|(outlet, _)| outlet),
    }))
}

struct Comparator {
    settings: Settings,
    stream: Stream,
    /// The stream's, which are kept apart so that it is cheap to copy.
    houses: BTreeMap<Key, String>,
    briefs: usize,
    folder: PathBuf,
    /// The outlet that takes its rounds to the hub, if it runs elsewhere.
    decisions: Option<usize>,
    /// The inputs from each trainer's replicas, and its model's name.
    trainers: BTreeMap<String, (Vec<usize>, String)>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    seats: Seats,
    /// Each key's stored models that were not promoted, and those that were.
    files: BTreeMap<Key, [VecDeque<PathBuf>; 2]>,
    /// The brief that is being answered, after its key, and the answers so far.
    open: Option<(Key, Brief, Vec<Answer>)>,
    rounds: u32,
}

impl Comparator {
    /// The trainers that answer a brief, in the order in which they are heard.
    fn asked<'a>(&'a self, brief: &'a Brief) -> impl Iterator<Item = (&'a String, &'a (Vec<usize>, String))> {
        brief.round.iter().flat_map(|round| &round.asked).filter_map(|trainer| self.trainers.get_key_value(trainer))
    }

    /// Gives the seat's next champion, unless the present one stays as it is.
    fn judge(
        &self,
        seat: &mut Seat,
        round: &Round,
        entrants: &[Entrant],
        decision: &mut Decision,
    ) -> Option<Predictor> {
        (decision.round, decision.occasion, decision.rows) =
            (Some(round.number), Some(round.occasion), round.labels.len());
        let (winner, reason) = match round.occasion {
            Occasion::OneClass if self.stream.target == Target::Number => (None, "the label has not changed".into()),
            Occasion::OneClass => (None, "the batch holds one class only".into()),
            Occasion::Refit => match seat.refitted(round, entrants) {
                None => (None, "one of the champion's models gave no answer".into()),
                refitted => (refitted, "the champion was trained again".into()),
            },
            _ if entrants.is_empty() => (None, "no model answered".into()),
            _ => {
                let holder = seat.champion.as_ref().map(|champion| champion.name.clone());
                let (target, anchor) = (self.stream.target.learnt(), self.stream.anchor());
                let outcome = Contest { settings: &self.settings, target, anchor, round, entrants }
                    .hold(holder.as_deref(), &mut seat.record);
                decision.scores = outcome.scores;
                if let Some(winner) = &outcome.winner {
                    decision.promoted =
                        self.settings.promote == Promote::BestSoFar || holder.as_ref() != Some(&winner.name);
                    decision.importance = importance(winner, &round.probes, &self.stream.features);
                }
                (outcome.winner, outcome.reason)
            }
        };
        decision.reason = reason;
        winner
    }

    fn store(
        &self,
        files: &mut VecDeque<PathBuf>,
        key: &Key,
        time: Time,
        predictor: &Predictor,
        out: &mut Output,
    ) -> Result<PathBuf, Error> {
        let folder = if key.as_str() == SHARED {
            "models/shared".into()
        } else {
            Path::new("models/houses").join(key.file_name())
        };
        let path = self.folder.join(folder).join(format!("round-{:06}.model", predictor.round));
        let houses = match key.as_str() {
            SHARED => self.houses.clone(),
            _ => self.houses.get(key).map(|zone| (key.clone(), zone.clone())).into_iter().collect(),
        };
        let stream = Stream { houses, history: None, ..self.stream.clone() };
        out.effect(Effect::Store(path.clone(), SavedModel::seal(&stream, time, predictor)?));
        files.retain(|file| *file != path);
        files.push_back(path.clone());
        files.drain(..files.len().saturating_sub(self.settings.keep)).for_each(|old| out.effect(Effect::Remove(old)));
        Ok(path)
    }

    fn decide(
        &self,
        state: &mut State,
        key: &Key,
        time: Time,
        brief: &Brief,
        answers: Vec<Answer>,
        out: &mut Output,
    ) -> Result<(), Error> {
        let house = (key.as_str() != SHARED).then(|| key.to_string());
        let (mut decision, mut entrants) =
            (Decision { house, time: time.to_string(), ..Decision::default() }, Vec::new());
        for ((trainer, (_, name)), answer) in self.asked(brief).zip(answers) {
            match answer {
                Ok(entry) => entrants.push(Entrant { trainer: trainer.clone(), name: name.clone(), entry }),
                Err(reason) => drop(decision.absent.insert(name.clone(), reason)),
            }
        }
        let mut seat = state.seats.take(key)?;
        let (served, was_borrowing) = (seat.serving().map(|predictor| predictor.round), seat.borrowed.is_some());
        let (live_loss, live_score_fell) =
            seat.review(&brief.fresh, brief.round.as_ref().map_or(0.0, |round| round.hours));
        let mut is_broken = false;
        if let Some(round) = &brief.round {
            state.rounds += 1;
            match self.judge(&mut seat, round, &entrants, &mut decision) {
                Some(champion) => (seat.champion, seat.prior) = (Some(champion), round.prior.clone()),
                None => is_broken = round.occasion == Occasion::Refit,
            }
        }

        // A house that has once been served by its own model does not go back.
        let may_borrow = (was_borrowing || served.is_none()) && brief.has_neighbours && seat.lead <= 0.0;
        seat.borrowed = state.seats.shared().filter(|_| may_borrow && key.as_str() != SHARED);
        let change = match (was_borrowing, &seat.borrowed) {
            (true, None) if !brief.has_neighbours => Some("the house has outgrown what others can teach it"),
            (true, None) => Some("the house's own model has beaten the shared one on new rows"),
            (_, Some(_)) => Some("the shared model serves until the house's own is better"),
            (false, None) => None,
        };
        let reasons: Vec<_> =
            [decision.reason.as_str()].into_iter().filter(|reason| !reason.is_empty()).chain(change).collect();
        let successor = seat.serving().filter(|predictor| Some(predictor.round) != served);
        let files = &mut state_of(&mut state.files, key)[usize::from(decision.promoted)];
        let file = successor.map(|predictor| self.store(files, key, time, predictor, out)).transpose()?;
        if brief.round.is_some() || file.is_some() {
            let parts = seat.serving().into_iter().flat_map(|predictor| &predictor.parts);
            let routine = seat.serving().and_then(|predictor| Some(("routine".into(), predictor.routine.as_ref()?.0)));
            let target = &self.stream.target;
            let decision = Decision {
                reason: reasons.join("; "),
                champion: seat.champion.as_ref().map(|champion| champion.name.to_string()),
                shared: seat.borrowed.is_some(),
                weights: parts
                    .map(|part| {
                        (self.trainers.get(&part.trainer).map_or(&part.trainer, |(_, name)| name).clone(), part.weight)
                    })
                    .chain(routine)
                    .collect(),
                threshold: seat.serving().filter(|_| *target == Target::Presence).map(|own| sigmoid(own.threshold)),
                live_log_loss: live_loss.filter(|_| *target != Target::Number),
                live_rmse: live_loss.filter(|_| *target == Target::Number).map(f64::sqrt),
                file,
                ..decision
            };
            let line = format!("{}\n", serde_json::to_string(&decision)?);
            match self.decisions {
                Some(outlet) => out.send(outlet, Record::new(key.clone(), time, vec![Value::Text(line.into())])),
                None => out.effect(Effect::Append(self.folder.join(ROUNDS), line.into())),
            }
        }

        if brief.marked {
            out.send(VERDICTS, message(key, time, &successor)?);
        }
        let trainers = |champion: &Predictor| champion.parts.iter().map(|part| part.trainer.clone()).collect();
        let champion = seat.champion.as_ref().filter(|_| !is_broken).map(trainers);
        let independent = seat.champion.is_some() && seat.borrowed.is_none();
        out.send(ADVICE, message(key, time, &Advice { champion, live_score_fell, independent })?);
        state.seats.put(key, seat)
    }
}

impl Stage for Comparator {
    type State = State;

    fn record(&self, state: &mut State, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        match &mut state.open {
            Some((.., answers)) => answers.push(record.values[0].unpack()?),
            None => state.open = Some((record.key.clone(), record.values[0].unpack()?, Vec::new())),
        }
        match state.open.take_if(|(_, brief, answers)| self.asked(brief).count() == answers.len()) {
            Some((key, brief, answers)) => self.decide(state, &key, record.time, &brief, answers, out),
            None => Ok(()),
        }
    }

    fn wants(&self, state: &State) -> Option<usize> {
        let Some((key, brief, answers)) = &state.open else { return Some(self.briefs) };
        self.asked(brief).nth(answers.len()).map(|(_, (inputs, _))| inputs[Replica::owner(key, inputs.len())])
    }

    /// The stored models are still pruned in their turn.
    fn carry(&self, applying: State, latest: State) -> State {
        State { rounds: latest.rounds, files: latest.files, ..applying }
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "rounds": state.rounds })
    }
}
