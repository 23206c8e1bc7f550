//! The conformance suite that every stage's tests run through, and small inputs for them.

use flow::{Output, Record, Span, Stage, Time, Value};

use crate::{Example, FieldKind, Stream};

pub fn minute(count: i64) -> Time {
    Time(0) + Span::minutes(count)
}

pub fn stream() -> Stream {
    Stream {
        step: Span::minutes(1),
        fields: vec![("temperature".into(), FieldKind::Reading), ("door".into(), FieldKind::Flag)],
        label: "present".into(),
        label_kind: FieldKind::Flag,
        target: crate::Target::Presence,
        houses: [("a".into(), "Europe/Lisbon".into()), ("b".into(), "UTC".into())].into(),
        zone: "UTC".into(),
        history: None,
        every: Span::ZERO,
        simulated: true,
        live: false,
        credits: Vec::new(),
        features: vec!["x".into()],
        horizon: Span::ZERO,
        recipe: Vec::new(),
    }
}

/// A row of [`stream`].
pub fn row(house: &str, at: i64, [temperature, door, label]: [Option<f64>; 3]) -> Record {
    let flag = |cell: Option<f64>| cell.map(|number| number != 0.0).into();
    Record::new(house.into(), minute(at), vec![temperature.map_or(Value::Null, Value::Number), flag(door), flag(label)])
}

/// An example of [`stream`].
pub fn example(house: &str, at: i64, x: f32, label: Option<bool>) -> Record {
    Example { features: [x].into(), label: label.map(f64::from), minute_of_week: (at % 10_080) as u16, measured: true }
        .record(house.into(), minute(at))
}

/// Runs a stage straight through, and again with a watermark and a restart before every record.
/// Checks that both send the same, in time order and within their promises. Gives the records by outlet.
pub fn conform<S: Stage>(stage: &S, inputs: Vec<(usize, Record)>) -> Vec<Vec<Record>> {
    let run = |disturbed: bool| {
        let (mut state, mut out, mut promises) = (S::State::default(), Output::default(), Vec::new());
        for (input, record) in inputs.iter().cloned() {
            if disturbed {
                promises.push((stage.watermark(&mut state, record.time, &mut out).unwrap(), out.records.len()));
                state = postcard::from_bytes(&postcard::to_vec(&state).unwrap()).unwrap();
            }
            assert!(stage.wants(&state).is_none_or(|wanted| wanted == input), "input {input} at {}", record.time);
            stage.record(&mut state, input, record, &mut out).unwrap();
        }
        assert_eq!(stage.watermark(&mut state, Time::END, &mut out).unwrap(), Time::END);
        for (promise, sent) in promises {
            assert!(out.records[sent..].iter().all(|(_, record)| record.time >= promise), "a promise was broken");
        }
        out
    };
    let (straight, disturbed) = (run(false), run(true));
    assert_eq!(postcard::to_vec(&straight.records).unwrap(), postcard::to_vec(&disturbed.records).unwrap());
    assert_eq!(straight.effects, disturbed.effects);
    let mut outlets = vec![Vec::new(); 4];
    straight.records.into_iter().for_each(|(outlet, record)| outlets[outlet].push(record));
    assert!(outlets.iter().all(|records| records.is_sorted_by_key(|record| record.time)));
    outlets
}
