//! Goes through a run's predictions once: joins each with its label, scores it, hashes it and writes it out.

use std::collections::{BTreeMap, VecDeque};

use datasets::TableWriter;
use flow::plan::OutletId;
use flow::{Error, Key, Record, Span, Time};
use runtime::RunFolder;
use stages::{Prediction, Target, prediction_values};
use twox_hash::XxHash3_128;

use crate::baseline::Clock;
use crate::calendar::Calendar;
use crate::tally::{Tally, headline, headline_name};

/// The tallies of the model and of its baselines, on the same rows.
#[derive(Clone, Default)]
pub struct Tallies {
    pub model: Tally,
    pub clock: Tally,
    pub same_as_now: Tally,
}

impl Tallies {
    /// Says plainly whether the model beats the clock, or the latest label if `is_against_now`.
    pub fn verdict(&self, target: &Target, is_against_now: bool) -> String {
        let (name, baseline) = if is_against_now { ("same-as-now", &self.same_as_now) } else { ("clock", &self.clock) };
        let [own, other] = [&self.model, baseline].map(|tally| headline(&tally.whole()));
        let scores = format!("an {} of {own:.3} against {other:.3}", headline_name(target.learnt()));
        let gain = |[low, high]: [f64; 2]| if *target == Target::Number { [-high, -low] } else { [low, high] };
        match self.model.interval(Some(baseline)).filter(|_| self.model.can_judge()).map(gain) {
            None => format!("There are too few scored labels to say whether the model beats the {name} baseline."),
            Some([low, _]) if low > 0.0 => format!("The model beats the {name} baseline, with {scores}."),
            Some([_, high]) if high < 0.0 => format!("The model does not beat the {name} baseline: it has {scores}."),
            Some(_) => {
                format!("The model and the {name} baseline are level within the noise between days, with {scores}.")
            }
        }
    }
}

struct Waiting {
    time: Time,
    prediction: Prediction,
    clock: (f32, f64),
    label_now: f64,
}

#[derive(Default)]
pub struct House {
    pub tallies: Tallies,
    pub served_rows: u64,
    pub calendar: Calendar,
    step: Span,
    digest: XxHash3_128,
    clock: Clock,
    last_label: f64,
    /// The rows whose label lies up to a horizon ahead.
    waiting: VecDeque<Waiting>,
}

#[derive(Default)]
pub struct Scorer {
    pub step: Span,
    pub target: Target,
    pub houses: BTreeMap<Key, House>,
    pub writer: Option<TableWriter>,
}

impl House {
    /// Settles the rows that were about `now` or earlier. `label` is the one for `now`.
    fn settle(
        &mut self,
        target: &Target,
        key: &Key,
        now: Time,
        label: Option<f64>,
        writer: &mut Option<TableWriter>,
    ) -> Result<(), Error> {
        let learnt = target.learnt();
        while let Some(Waiting { time, prediction, clock, label_now }) =
            self.waiting.pop_front_if(|row| row.time + row.prediction.horizon <= now)
        {
            let label = label.filter(|_| time + prediction.horizon == now);
            label.inspect(|label| self.clock.learn(learnt, prediction.minute_of_week, *label));
            let answer = prediction.served.as_ref().map(|served| (served.probability, served.predicted));
            self.calendar.add(learnt, time + prediction.horizon, prediction.minute_of_week, answer, label, self.step);
            let Some(served) = prediction.served else { continue };
            self.served_rows += 1;
            let mut bytes = [served.predicted as u8; 13];
            bytes[..8].copy_from_slice(&time.0.to_le_bytes());
            let figure = if *target == Target::Number { served.predicted as f32 } else { served.probability };
            bytes[8..12].copy_from_slice(&figure.to_le_bytes());
            self.digest.write(&bytes);
            if let Some(label) = label {
                self.tallies.model.add(learnt, time, (served.probability, served.predicted), label);
                self.tallies.clock.add(learnt, time, clock, label);
                self.tallies.same_as_now.add(learnt, time, (label_now as f32, label_now), label);
            }
            if let Some(writer) = writer {
                writer.write(Record::new(key.clone(), time, prediction_values(target, served, label)))?;
            }
        }
        Ok(())
    }
}

impl Scorer {
    /// Takes all of an outlet's predictions, which another thread decodes meanwhile. Gives their number.
    pub fn read(&mut self, run: &RunFolder, outlet: OutletId) -> Result<u64, runtime::Error> {
        let (sender, batches) = std::sync::mpsc::sync_channel::<Vec<_>>(4);
        let read = |record: Record| Prediction::read(&record).map(|prediction| (record.key, record.time, prediction));
        let send = move |records: Vec<Record>| {
            let batch = records
                .into_iter()
                .map(read)
                .collect::<Option<_>>()
                .ok_or_else(|| Error::damaged("a prediction cannot be read"))?;
            sender.send(batch).map_err(runtime::Error::failed)
        };
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| run.results(outlet, send));
            let count = batches.into_iter().flatten().try_fold(0, |count, row| self.add(row).map(|()| count + 1))?;
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| count)
        })
    }

    fn add(&mut self, (key, time, prediction): (Key, Time, Prediction)) -> Result<(), Error> {
        let (house, label) = (self.houses.entry(key.clone()).or_default(), prediction.label);
        (house.last_label, house.step) = (label.unwrap_or(house.last_label), self.step);
        // Any time of day has an answer about presence. Other labels need examples first, as the first model did.
        let renew = self.target != Target::Presence && house.served_rows == 0 && prediction.served.is_some();
        let clock = house.clock.predict(self.target.learnt(), time, prediction.minute_of_week, renew);
        house.waiting.push_back(Waiting { time, prediction, clock, label_now: house.last_label });
        house.settle(&self.target, &key, time, label, &mut self.writer)
    }

    /// Settles the rows whose label never came, and gives the digest.
    pub fn finish(&mut self) -> Result<String, Error> {
        let mut digest = XxHash3_128::new();
        for (key, house) in &mut self.houses {
            house.settle(&self.target, key, Time::END, None, &mut self.writer)?;
            digest.write(key.as_str().as_bytes());
            digest.write(&house.digest.finish_128().to_le_bytes());
        }
        self.writer.take().map(TableWriter::finish).transpose()?;
        Ok(format!("{:032x}", digest.finish_128()))
    }
}
