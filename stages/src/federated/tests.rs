use flow::{Effect, Output, Record, Seed, Span, Stage, Value};
use models::federated::{Federation, Moments, Weights};
use models::{Kind, Settings, Target};

use super::averager::{self, Averager};
use super::trainer::{ANSWERS, Trainer, UPDATES};
use super::{Bulletin, Update};
use crate::round::{Answer, Job, SHARED, message};
use crate::testing::{conform, minute};

fn federation() -> Federation {
    Federation::new(Settings::new(Kind::Lr), 1, Target::Binary, 0).unwrap()
}

/// It averages every hour, for three homes.
fn averager() -> Averager {
    Averager {
        settings: averager::Settings { every: Span::hours(1), min_homes: 2 },
        readers: vec![(0, "lr".into())],
        parties: ["x", "y", "z"].map(|home| ("lr", home.into())).into(),
        federations: [("lr", federation())].into(),
    }
}

fn weights(examples: u32, slope: f32) -> Weights {
    Weights {
        examples,
        moments: vec![Moments { count: examples, mean: 50.0, deviation: 4.0 }],
        parameters: vec![0.0, slope],
    }
}

fn update(house: &str, at: i64, weights: Weights) -> Record {
    message(&house.into(), minute(at), &Update::Trained(weights)).unwrap()
}

fn waiting(at: i64) -> Record {
    message(&SHARED.into(), minute(at), &Update::Waiting).unwrap()
}

/// Each bulletin's minute, the minute until which it holds, and its slope.
fn bulletins(inputs: Vec<(usize, Record)>) -> Vec<(i64, i64, Option<f32>)> {
    let read = |record: &Record| {
        let Bulletin { average, until } = record.values[0].unpack().unwrap();
        (record.time.0 / 60_000_000, until.0 / 60_000_000, average.map(|own| own.parameters[1]))
    };
    conform(&averager(), inputs)[0].iter().map(read).collect()
}

#[test]
fn an_average_takes_the_latest_weights_of_each_house_by_its_examples() {
    let inputs = vec![
        (0, update("a", 1, weights(500, 99.0))),
        (0, update("a", 2, weights(100, 1.0))),
        (0, update("b", 2, weights(100, 3.0))),
        (1, update("c", 59, weights(200, 6.0))),
        (1, update("c", 60, weights(100, 10.0))),
        (2, update("d", 61, weights(100, 20.0))),
    ];
    assert_eq!(bulletins(inputs), [(60, 120, Some(4.0)), (120, 180, Some(15.0))]);
}

#[test]
fn the_weights_of_one_home_are_never_sent_alone_and_each_question_is_answered() {
    let inputs = vec![
        (0, waiting(1)),
        (0, update("a", 1, weights(100, 1.0))),
        (0, update("b", 1, weights(100, 2.0))),
        (1, waiting(30)),
        (1, waiting(200)),
        (1, update("c", 200, weights(100, 6.0))),
        (0, waiting(250)),
    ];
    assert_eq!(bulletins(inputs), [(1, 60, None), (200, 240, None), (240, 300, Some(3.0))]);
}

#[test]
fn an_unsound_update_is_rejected_and_leaves_the_average_alone() {
    let with = |moments| Weights { moments: vec![moments], ..weights(100, 1.0) };
    let usual = weights(100, 1.0).moments[0];
    let unsound = [
        weights(100, f32::NAN),
        weights(100, f32::INFINITY),
        weights(100, 1e30),
        weights(0, 1.0),
        weights(1_000_000, 1.0),
        Weights { parameters: vec![1.0], ..weights(100, 1.0) },
        Weights { moments: Vec::new(), ..weights(100, 1.0) },
        with(Moments { mean: f32::NAN, ..usual }),
        with(Moments { deviation: -1.0, ..usual }),
        with(Moments { count: 101, ..usual }),
    ];
    let torn = [Value::Null, Value::Bytes([1, 200].into())].map(|own| Record::new("a".into(), minute(2), vec![own]));
    let bad: Vec<_> = unsound.map(|own| update("a", 2, own)).into_iter().chain(torn).collect();
    for record in &bad {
        let mut out = Output::default();
        averager().record(&mut Default::default(), 0, record.clone(), &mut out).unwrap();
        assert!(matches!(&out.effects[..], [Effect::Reject(reject)] if reject.origin == "`lr` of home `x`"));
    }
    let good = [(0, update("a", 1, weights(100, 1.0))), (1, update("b", 1, weights(100, 3.0)))];
    let inputs = good.into_iter().chain(bad.into_iter().map(|record| (0, record)));
    assert_eq!(bulletins(inputs.collect()), [(60, 120, Some(2.0))]);
}

fn trainer(live: bool) -> Trainer {
    let (federation, target) = (federation(), Target::Binary);
    Trainer { federation, target, seed: Seed(1), min_rows: 30, per_house: true, averages: 1, live }
}

/// The only feature goes from 0 to 9, and the house is occupied above 4.
fn batch(house: &str, at: i64, rows: usize) -> Record {
    let values = || (0..rows).map(|row| (row % 10) as f32);
    let (features, labels) =
        (values().flat_map(f32::to_le_bytes).collect(), values().map(|x| f32::from(x > 4.0)).collect());
    message(&house.into(), minute(at), &Job { turn: 1, features, labels, weights: vec![1.0; rows], folds: Some(2) })
        .unwrap()
}

fn bulletin(at: i64, average: Option<Weights>) -> Record {
    message(&SHARED.into(), minute(at), &Bulletin { average, until: minute(at + 60) }).unwrap()
}

fn told(updates: &[Record]) -> Vec<Option<Weights>> {
    let read =
        |record: &Record| if let Update::Trained(own) = record.values[0].unpack().unwrap() { Some(own) } else { None };
    updates.iter().map(read).collect()
}

#[test]
fn a_replayed_batch_waits_for_the_average_of_its_time_and_is_scaled_by_it() {
    let flat = Weights { moments: vec![Moments { count: 9, mean: 0.0, deviation: 0.0 }], ..weights(9, 1.0) };
    let inputs = vec![
        (0, batch("a", 10, 40)),
        (1, bulletin(0, None)),
        (0, batch("a", 59, 40)),
        (0, batch("a", 120, 40)),
        (1, bulletin(60, Some(weights(9, 1.0)))),
        (1, bulletin(120, Some(flat))),
    ];
    let outlets = conform(&trainer(false), inputs);
    let examples: Vec<_> = told(&outlets[UPDATES]).iter().map(|own| Some(own.as_ref()?.examples)).collect();
    assert_eq!(examples, [None, Some(40), Some(40), None, Some(40)]);
    let rises = |answer: &Record| {
        let model = answer.values[0].unpack::<Answer>().unwrap().unwrap().model;
        model.probability(&[9.0]) > model.probability(&[0.0])
    };
    // By the last average the feature never varies, and so counts for nothing.
    assert_eq!(outlets[ANSWERS].iter().map(rises).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn live_every_batch_is_answered_at_once_and_small_or_repeated_ones_tell_nothing() {
    let damaged = bulletin(0, Some(weights(9, f32::NAN)));
    let inputs = vec![(1, damaged), (0, batch(SHARED, 99, 40)), (0, batch("a", 99, 20)), (0, batch("b", 99, 40))];
    let outlets = conform(&trainer(true), inputs);
    assert!(outlets[ANSWERS].iter().map(|own| own.values[0].unpack::<Answer>().unwrap().is_ok()).eq([true; 3]));
    assert_eq!(outlets[UPDATES].iter().map(|own| own.key.as_str()).collect::<Vec<_>>(), ["b"]);
}
