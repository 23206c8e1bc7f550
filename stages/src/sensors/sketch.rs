//! What the stages share that estimate a figure of all values so far, in fixed memory.

use flow::plan::{Fault, Site};
use flow::{Error, Operator, Output, Record, Span, Stage, Time, Type, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sensors::series::add_new;
use crate::sensors::subject::Subject;

pub(crate) trait Sketch: Serialize + DeserializeOwned + Send + 'static {
    /// The name and the type of the field that gets the estimate.
    const FIELD: (&str, Type);

    /// An empty one whose standard error is at most this share of the true figure.
    fn new(error: f64) -> Self;

    fn add(&mut self, fingerprint: u64);

    fn estimate(&self) -> Value;
}

pub(crate) struct Sketching<S> {
    subject: Subject,
    error: f64,
    every: Option<Span>,
    place: usize,
    sketch: std::marker::PhantomData<S>,
}

impl<S: Sketch> Sketching<S> {
    pub fn at(site: &mut Site, field: Option<&str>, error: f64, every: Option<Span>) -> Result<Operator, Fault> {
        Fault::unless((0.003..=0.25).contains(&error), "error", "from 0.003 to 0.25")?;
        Fault::unless(every != Some(Span::ZERO), "every", "above zero")?;
        let mut schema = site.input().plain();
        let (subject, place) = (Subject::new(field, &schema)?, add_new(&mut schema, "inputs", S::FIELD.0, S::FIELD.1)?);
        site.output(schema);
        Ok(Operator::stage(Self { subject, error, every, place, sketch: std::marker::PhantomData }))
    }
}

impl<S: Sketch> Stage for Sketching<S> {
    /// With the start of its period.
    type State = Option<(Time, S)>;

    fn record(&self, state: &mut Self::State, _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        let period = self.every.map_or(Time::START, |every| record.time.floor(every));
        // Live, a key that catches up may bring an earlier time, which must not empty the sketch.
        state.take_if(|(start, _)| *start < period);
        let (_, sketch) = state.get_or_insert_with(|| (period, S::new(self.error)));
        self.subject.fingerprint(&record).into_iter().for_each(|fingerprint| sketch.add(fingerprint));
        record.values.insert(self.place, sketch.estimate());
        out.send(0, record);
        Ok(())
    }

    fn holds(&self, _: &Self::State) -> Option<Time> {
        Some(Time::END)
    }
}

/// The estimate after each number, which is given after its hour. Each hour is a period.
#[cfg(test)]
pub(crate) fn by_hour<S: Sketch>(error: f64, numbers: impl IntoIterator<Item = (i64, i64)>) -> Vec<f64> {
    let subject = Subject::new(Some("x"), &flow::Schema::new([("x", Type::Integer)])).unwrap();
    let stage = Sketching::<S> { subject, error, every: Some(Span::hours(1)), place: 1, sketch: Default::default() };
    let record = |(hour, x)| Record::new("".into(), Time(0) + Span::hours(hour), vec![Value::Integer(x)]);
    crate::testing::conform(&stage, (0..100).map(|at| (0, record((at / 60, at % 17)))).collect());
    let (mut state, mut out) = (None, Output::default());
    let estimate = |number| {
        stage.record(&mut state, 0, record(number), &mut out).unwrap();
        out.records.pop().unwrap().1.values[1].number().unwrap()
    };
    numbers.into_iter().map(estimate).collect()
}

/// The estimate for each of 40 hours, in each of which these numbers come, shifted so that no two hours share any.
#[cfg(test)]
pub(crate) fn hourly<S: Sketch>(error: f64, numbers: &[i64]) -> Vec<f64> {
    let shifted = (0..40).flat_map(|hour| numbers.iter().map(move |x| (hour, x + (hour << 32))));
    by_hour::<S>(error, shifted).chunks(numbers.len()).map(|hour| hour[hour.len() - 1]).collect()
}

/// The root mean square of the estimates' errors, as a share of the `truth`.
#[cfg(test)]
pub(crate) fn standard_error(estimates: &[f64], truth: f64) -> f64 {
    (estimates.iter().map(|estimate| (estimate / truth - 1.0).powi(2)).sum::<f64>() / estimates.len() as f64).sqrt()
}
