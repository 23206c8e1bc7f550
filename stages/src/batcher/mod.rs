//! Cuts rounds: sends the trainers a batch and the comparator a brief, and marks the place for the evaluator.
//!
//! A cut comes just before a row, so that row is the first which the round's model serves.

mod history;
mod schedule;

use std::collections::{BTreeMap, VecDeque};

use flow::plan::{Draft, Kind, Member, Opening, Port};
use flow::{Error, Key, Operator, Output, Record, Replica, Seed, Span, Spread, Stage, Time, state_of};
use models::{Folds, Target};
use serde::{Deserialize, Serialize};

use self::history::History;
use self::schedule::{Every, Point, Schedule};
use crate::round::{Brief, Case, Job, MOST_ROWS, Occasion, Round, SHARED, message, trainers};
use crate::routine::{Routine, Slot};
use crate::{Example, Stream};

pub const KIND: Kind = Kind::new::<Settings>("batcher", plan, open).reads(&["examples"]).feedback(&["advice"]);

const MARKED: usize = 0;
const BRIEFS: usize = 1;
const PROBES: usize = 48;
/// The share that is expected of a class which has not been seen.
const UNSEEN: f32 = 1e-6;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Sample {
    /// As many rows of each class from all history, weighted so that the classes count the same.
    History,
    /// The latest rows, as they came.
    Latest,
}

/// Decides when a round is due, and sends the trainers a batch. With the comparator as its `feedback`, all models
/// compete only when that is likely to pay.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The data between two rounds: a length of time, or a number of labelled rows.
    every: Every,
    /// The most rows in a batch.
    rows: usize,
    /// Which rows a batch has.
    sample: Sample,
    /// A row counts half after this much labelled time.
    half_life: Span,
    /// For validation in a contest.
    folds: usize,
    /// Whether each house gets a model of its own.
    per_house: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let every = Every::Time(Span::days(1));
        Self { every, rows: 3000, sample: Sample::History, half_life: Span::days(21), folds: 5, per_house: true }
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    let is_positive = !matches!(settings.every, Every::Time(Span::ZERO) | Every::LabelledRows(0));
    draft.require(is_positive, "every", "above zero");
    draft.require((20..=MOST_ROWS).contains(&settings.rows), "rows", "from 20 to 10,000");
    draft.require((2..=20).contains(&settings.folds), "folds", "from 2 to 20");
    draft.require(settings.half_life >= Span::hours(1), "half_life", "at least \"1h\"");
    let (schema, stream): (_, Stream) = draft.only("examples")?;
    let every = if let Every::Time(every) = settings.every { every } else { Span::ZERO };
    let schema = schema.about(&Stream { every, ..stream.clone() });
    let messages = |port| Port::new(port, stream.messages());
    let member = Member::new(&settings, [Port::new("marked", schema), messages("briefs"), messages("batches").split()]);
    let member = member.spread(Spread::Never("the shared model learns from the rows of all houses"));
    let basis = (stream.basis(), settings.per_house, settings.sample);
    Some(vec![Member { unawaited: stream.live.then_some("advice"), ..member.based_on(basis) }])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let federated = opening.readers("batches").filter(|(_, node)| node.kind == crate::federated::TRAINER.name);
    Ok(Operator::stage(Batcher {
        federated: federated.map(|(_, node)| node.name.clone()).collect(),
        trainers: trainers(opening.readers("batches"))
            .into_iter()
            .map(|(node, outlets)| (node.name.clone(), outlets))
            .collect(),
        advice: opening.input("advice").ok(),
        seed: opening.seed(),
        ..Batcher::alone(opening.settings()?, &opening.about("examples")?)
    }))
}

struct Batcher {
    settings: Settings,
    step: Span,
    horizon: Span,
    target: Target,
    anchor: Option<usize>,
    seed: Seed,
    /// Each with the outlets of its replicas.
    trainers: Vec<(String, Vec<usize>)>,
    /// The federated ones, which are asked in refits too. The average would wait for one that was left out.
    federated: Vec<String>,
    /// The input that brings advice. Without it, every round is a contest.
    advice: Option<usize>,
    /// Live, a cut is put off until the advice has come, and rows go on meanwhile.
    live: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    rounds: u32,
    labelled_rows: u64,
    /// Those of them from which other houses can learn.
    teaching_rows: u64,
    histories: BTreeMap<Key, History>,
    schedules: BTreeMap<Key, Schedule>,
    /// Each house's rows whose label lies a horizon ahead.
    unlabelled: BTreeMap<Key, VecDeque<Case>>,
    /// A row that cuts a round, and waits for the advice from the round before.
    held: Option<Record>,
}

impl State {
    /// Whether the other houses have enough to teach this one.
    fn has_neighbours(&self, key: &Key) -> bool {
        let own = self.histories.get(key).map_or(0, History::teaches);
        2 * (self.teaching_rows - own) > own
    }

    fn point(&self, key: &str, time: Time) -> Point {
        let labelled_rows =
            if key == SHARED { self.labelled_rows } else { self.histories.get(key).map_or(0, History::rows) };
        Point { time, labelled_rows }
    }
}

fn send_brief(key: &Key, time: Time, brief: &Brief, out: &mut Output) -> Result<(), Error> {
    out.send(BRIEFS, message(key, time, brief)?);
    if brief.marked {
        out.send(MARKED, Example::mark(key.clone(), time));
    }
    Ok(())
}

impl Batcher {
    fn alone(settings: Settings, stream: &Stream) -> Self {
        let Stream { step, horizon, live, .. } = *stream;
        let (target, anchor) = (stream.target.learnt(), stream.anchor());
        let (trainers, federated) = Default::default();
        Self { settings, step, horizon, target, anchor, live, seed: Seed(0), trainers, federated, advice: None }
    }

    /// How many classes are sampled apart. Numbers are all of one.
    fn classes(&self) -> usize {
        if self.target == Target::Binary { 2 } else { self.target.width() }
    }

    fn class_of(&self, case: &Case) -> usize {
        (case.label as usize).min(self.classes() - 1)
    }

    fn take_row(&self, state: &mut State, row: Record, out: &mut Output) -> Result<(), Error> {
        let house = row.key.clone();
        for key in [SHARED].into_iter().chain(self.settings.per_house.then_some(house.as_str())) {
            match state.schedules.get(key) {
                Some(schedule) if !schedule.is_due(self.settings.every, state.point(key, row.time)) => {}
                Some(schedule) if schedule.awaits_advice && self.advice.is_some() => {
                    if self.live {
                        continue;
                    }
                    state.held = Some(row);
                    return Ok(());
                }
                _ => self.cut(state, &key.into(), row.time, out)?,
            }
        }
        if let Some(case) = Example::read(&row).and_then(|example| self.pair(state, &row, example)) {
            let key = if self.settings.per_house { &row.key } else { &Key::default() };
            let history = state_of(&mut state.histories, key);
            state.teaching_rows -= history.teaches();
            history.add(case, self, self.seed.named(key.as_str()));
            state.teaching_rows += history.teaches();
            state.labelled_rows += 1;
        }
        out.send(MARKED, row);
        Ok(())
    }

    /// This row's label, with the features from a horizon before it.
    fn pair(&self, state: &mut State, row: &Record, example: Example) -> Option<Case> {
        let Example { features, minute_of_week, label, .. } = example;
        let waiting = state_of(&mut state.unlabelled, &row.key);
        waiting.push_back(Case { time: row.time + self.horizon, features, minute_of_week, label: 0.0, weight: 1.0 });
        let due = waiting.partition_point(|case| case.time <= row.time);
        let case = waiting.drain(..due).next_back().filter(|case| case.time == row.time)?;
        let label = (label? - self.anchor.map_or(0.0, |at| case.features[at].into())) as f32;
        label.is_finite().then_some(Case { label, ..case })
    }

    fn cut(&self, state: &mut State, key: &Key, time: Time, out: &mut Output) -> Result<(), Error> {
        // The model that houses share learns from their histories, but only from those whose labels differ.
        let is_pooled = self.settings.per_house && key.as_str() == SHARED;
        let is_needed = || {
            let houses = || state.schedules.iter().filter(|(house, _)| house.as_str() != SHARED);
            let teachers: Vec<_> = state.histories.iter().filter(|(_, history)| history.varies).collect();
            let can_learn = |house: &Key| teachers.iter().any(|(teacher, _)| *teacher != house);
            houses().any(|(house, schedule)| !schedule.advice.independent && can_learn(house))
        };
        let now = state.point(key.as_str(), time);
        let has_news = state
            .schedules
            .get(key)
            .and_then(|schedule| schedule.cut)
            .is_some_and(|cut| now.labelled_rows > cut.labelled_rows);
        let trains = has_news && (!is_pooled || is_needed());
        // Live, the first shared model is made as soon as a house can use it.
        let is_urgent = self.live && is_pooled && state.schedules.get(key).is_some_and(|schedule| schedule.turn == 0);
        if is_urgent && has_news && !trains && state.teaching_rows > 0 {
            return Ok(());
        }
        let has_neighbours = state.has_neighbours(key);
        let fresh = state.histories.get_mut(key).map(History::take_fresh).unwrap_or_default();

        let schedule = state_of(&mut state.schedules, key);
        (schedule.cut, schedule.awaits_advice) = (Some(now), self.advice.is_some());
        let mut round = None;
        if trains {
            let mut histories: Vec<_> = if is_pooled {
                state.histories.values_mut().filter(|history| history.varies).collect()
            } else {
                state.histories.get_mut(key).into_iter().collect()
            };
            let each = (self.settings.rows / histories.len().max(1)).max(2);
            let mut cases: Vec<_> = histories.iter_mut().flat_map(|history| history.draw(each)).collect();
            cases.sort_by_key(|case| case.time);
            let slots: Vec<_> = histories.iter().flat_map(|history| history.diary.slots()).collect();

            (state.rounds, schedule.turn) = (state.rounds + 1, schedule.turn + 1);
            let occasion = match self.advice {
                _ if cases.iter().all(|case| case.label == cases[0].label) => Occasion::OneClass,
                Some(_) => schedule.occasion(now, &fresh),
                None => Occasion::EveryRound,
            };
            let is_champion =
                |name: &String| schedule.advice.champion.as_ref().is_some_and(|champion| champion.contains(name));
            let is_asked = |(name, _): &&(String, Vec<usize>)| {
                occasion.is_contest()
                    || (occasion == Occasion::Refit && (is_champion(name) || self.federated.contains(name)))
            };
            let (job, described) = self.describe(&cases, &slots, occasion, schedule.turn);
            let (job, mut asked) = (message(key, time, &job)?, Vec::new());
            for (name, outlets) in self.trainers.iter().filter(is_asked) {
                out.send(outlets[Replica::owner(key, outlets.len())], job.clone());
                asked.push(name.clone());
            }
            round = Some(Round { number: state.rounds, asked, ..described });
        }
        send_brief(key, time, &Brief { marked: !is_pooled, has_neighbours, fresh, round }, out)?;
        // A house that has had no round yet would get that model only at its first.
        let would_wait = |(house, own): &(&Key, &Schedule)| {
            own.turn == 0
                && !own.is_due(self.settings.every, state.point(house.as_str(), time))
                && state.has_neighbours(house)
        };
        for (house, _) in state.schedules.iter().filter(|own| is_urgent && trains && would_wait(own)) {
            send_brief(
                house,
                time,
                &Brief { marked: true, has_neighbours: true, fresh: Vec::new(), round: None },
                out,
            )?;
        }
        Ok(())
    }

    /// A batch as the trainers and as the comparator need it.
    fn describe(&self, cases: &[Case], slots: &[Slot], occasion: Occasion, turn: u32) -> (Job, Round) {
        let mut masses = vec![0.0; self.classes()];
        cases.iter().for_each(|case| masses[self.class_of(case)] += case.weight);
        let (mass, is_balanced) = (masses.iter().sum::<f32>(), self.settings.sample == Sample::History);
        let balance: Vec<_> = masses.iter().map(|own| if is_balanced { own.recip() } else { 1.0 }).collect();
        let prior = match self.target {
            Target::Binary => vec![(balance[0] / balance[1]).ln()],
            Target::Classes(_) => balance.iter().map(|own| (own.recip() / mass).max(UNSEEN).ln()).collect(),
            Target::Number if self.anchor.is_some() => vec![0.0],
            Target::Number => vec![cases.iter().map(|case| case.label * (case.weight / mass)).sum()],
        };
        let mean = if self.target == Target::Number { prior[0] } else { 0.0 };
        let (labels, folds) = (cases.iter().map(|case| case.label - mean).collect(), self.settings.folds);
        let mut features = Vec::with_capacity(cases.len() * cases.first().map_or(0, |case| 4 * case.features.len()));
        cases.iter().for_each(|case| features.extend(case.features.iter().flat_map(|x| x.to_le_bytes())));
        let weights = cases.iter().map(|case| case.weight * balance[self.class_of(case)]).collect();
        let job = Job { turn, features, labels, weights, folds: occasion.is_contest().then_some(folds) };

        let contested = if occasion.is_contest() { cases } else { &[] };
        let (has_routine, mut routine_out_of_sample) = (self.target == Target::Binary, Vec::new());
        for fold in Folds::contiguous(if has_routine { contested.len() } else { 0 }, folds).ranges() {
            let start = fold.start.checked_sub(1).map_or(Time::START, |before| cases[before].time - Span::minutes(30));
            let held_out = start..cases.get(fold.end).map_or(Time::END, |next| next.time);
            let routine = Routine::fit(slots.iter().filter(|slot| !held_out.contains(&slot.time)));
            routine_out_of_sample.extend(cases[fold].iter().map(|case| routine.at(case.minute_of_week)));
        }
        let round = Round {
            number: 0,
            occasion,
            asked: Vec::new(),
            folds,
            labels: cases.iter().map(|case| case.label).collect(),
            weights: cases.iter().map(|case| case.weight).collect(),
            prior,
            hours: mass * self.step.per(Span::hours(1)) as f32,
            routine: has_routine.then(|| Routine::fit(slots.iter())),
            routine_out_of_sample,
            probes: contested.iter().step_by(contested.len().div_ceil(PROBES).max(1)).cloned().collect(),
        };
        (job, round)
    }
}

impl Stage for Batcher {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        if Some(input) != self.advice {
            return self.take_row(state, record, out);
        }
        let schedule = state_of(&mut state.schedules, &record.key);
        (schedule.advice, schedule.awaits_advice) = (record.values[0].unpack()?, false);
        state.held.take().map_or(Ok(()), |row| self.take_row(state, row, out))
    }

    fn wants(&self, state: &State) -> Option<usize> {
        state.held.as_ref().and(self.advice)
    }

    /// Round numbers go on, since models and predictions are stored under them.
    fn carry(&self, mut applying: State, latest: State) -> State {
        applying.schedules.values_mut().for_each(|schedule| schedule.awaits_advice = false);
        State { rounds: latest.rounds, ..applying }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{conform, example, minute, stream};

    /// The marked stream, the briefs and the jobs.
    fn cut(
        settings: &str,
        horizon: i64,
        rows: impl Iterator<Item = Record>,
    ) -> (Vec<Record>, Vec<Brief>, Vec<(Key, Job)>) {
        let stream = Stream { horizon: Span::minutes(horizon), ..stream() };
        let batcher = Batcher {
            trainers: vec![("lr".into(), vec![2])],
            ..Batcher::alone(toml::from_str(settings).unwrap(), &stream)
        };
        let mut outlets = conform(&batcher, rows.map(|row| (0, row)).collect());
        let briefs = outlets[1].iter().map(|brief| brief.values[0].unpack().unwrap()).collect();
        let jobs = outlets[2].iter().map(|job| (job.key.clone(), job.values[0].unpack().unwrap())).collect();
        (outlets.remove(0), briefs, jobs)
    }

    fn numbers(job: &Job) -> Vec<f32> {
        job.features.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    }

    #[test]
    fn a_round_takes_the_latest_labelled_rows_and_none_after_its_mark() {
        let rows = (0..100).map(|at| example("a", at, at as f32, (at % 2 == 0).then_some(at % 4 == 0)));
        let (marked, _, jobs) = cut("every = 20\nrows = 20\nsample = 'latest'\nper_house = false", 0, rows);
        let marks: Vec<_> =
            marked.iter().filter(|record| Example::read(record).is_none()).map(|mark| mark.time).collect();
        assert_eq!((marked.len(), marks), (103, [0, 39, 79].map(minute).into()));
        assert_eq!(numbers(&jobs[1].1), (20..40).map(|half| 2.0 * half as f32).collect::<Vec<_>>());
    }

    #[test]
    fn a_forecast_learns_each_label_from_the_features_a_horizon_earlier() {
        let rows = (0..41).filter(|at| *at != 12).map(|at| example("a", at, at as f32, Some(at >= 30)));
        let (_, _, jobs) = cut("every = '40m'\nsample = 'latest'", 10, rows);
        let pairs: Vec<_> = numbers(&jobs[0].1).into_iter().zip(jobs[0].1.labels.clone()).collect();
        assert_eq!(
            pairs,
            (0..30).filter(|at| ![2, 12].contains(at)).map(|at| (at as f32, f32::from(at >= 20))).collect::<Vec<_>>()
        );
    }

    #[test]
    fn live_a_new_house_is_offered_the_first_shared_model_at_once() {
        let batcher = Batcher::alone(toml::from_str("every = '1h'").unwrap(), &Stream { live: true, ..stream() });
        let taught = (0..70).map(|at| example("a", at, 0.0, Some(at % 2 == 0)));
        let rows = taught.chain((70..73).map(|at| example("b", at, 0.0, None)));
        let briefs = conform(&batcher, rows.map(|row| (0, row)).collect()).remove(BRIEFS);
        let read = |record: &Record| {
            let brief: Brief = record.values[0].unpack().unwrap();
            (record.key.to_string(), record.time, brief.round.is_some(), brief.has_neighbours)
        };
        let last: Vec<_> = briefs.iter().filter(|brief| brief.time > minute(70)).map(read).collect();
        assert_eq!(last, [(SHARED.into(), minute(71), true, true), ("b".into(), minute(71), false, true)]);
    }

    /// The job after an hour of rows with these features and labels.
    fn job_of(stream: &Stream, row: fn(i64) -> (f32, f64)) -> (Job, Round) {
        let settings = toml::from_str("every = '1h'\nper_house = false").unwrap();
        let batcher = Batcher { trainers: vec![("lr".into(), vec![2])], ..Batcher::alone(settings, stream) };
        let record = |at| {
            let (x, label) = row(at);
            let example = Example { features: [x].into(), label: Some(label), minute_of_week: 0, measured: true };
            (0, example.record("a".into(), minute(at)))
        };
        let outlets = conform(&batcher, (0..61).map(record).collect());
        (outlets[2][0].values[0].unpack().unwrap(), outlets[1][1].values[0].unpack::<Brief>().unwrap().round.unwrap())
    }

    #[test]
    fn the_forecast_of_a_number_learns_its_change_and_any_other_number_is_centred() {
        let (features, horizon) = (vec!["present.latest".into()], Span::minutes(10));
        let stream = Stream { target: crate::Target::Number, features, horizon, ..stream() };
        let (job, round) = job_of(&stream, |at| ((at * at) as f32, (at * at) as f64));
        assert_eq!(round.labels, (0..50).map(|at| (20 * at + 100) as f32).collect::<Vec<_>>());
        assert_eq!((job.labels, round.prior), (round.labels, vec![0.0]));
        let (job, round) = job_of(&Stream { horizon: Span::ZERO, ..stream }, |at| (0.0, 100.0 + at as f64));
        assert!((round.prior[0] - 129.5).abs() < 0.05 && job.labels[0] == 100.0 - round.prior[0]);
    }

    #[test]
    fn classes_weigh_the_same_in_training_and_the_prior_restores_their_shares() {
        let stream = Stream { target: crate::Target::Classes((0..4).map(Into::into).collect()), ..stream() };
        let (job, round) = job_of(&stream, |at| (0.0, [0.0, 0.0, 0.0, 1.0, 1.0, 3.0][at as usize % 6]));
        for (class, share) in [(0, 0.5), (1, 1.0 / 3.0), (3, 1.0 / 6.0)] {
            let own = job.labels.iter().zip(&job.weights).filter(|(label, _)| **label == class as f32);
            assert!((own.map(|(_, weight)| weight).sum::<f32>() - 1.0).abs() < 1e-5);
            assert!((round.prior[class].exp() - share).abs() < 1e-3);
        }
        assert!(round.prior[2] < -10.0 && round.routine.is_none());
    }

    #[test]
    fn a_house_with_one_class_trains_nothing_and_teaches_nobody() {
        let rows = (0..61).flat_map(|at| [example("a", at, 1.0, Some(at < 20)), example("b", at, 2.0, Some(true))]);
        let (_, briefs, jobs) = cut("every = '1h'", 0, rows);
        assert_eq!(jobs.iter().map(|(key, _)| key.as_str()).collect::<Vec<_>>(), [SHARED, "a"]);
        assert_eq!(numbers(&jobs[0].1), [1.0; 60]);
        assert_eq!(briefs.last().unwrap().round.as_ref().unwrap().occasion, Occasion::OneClass);
    }
}
