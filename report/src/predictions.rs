//! Goes through a run's predictions once: joins each with its label, scores it, hashes it and writes it out.

use std::collections::{BTreeMap, VecDeque};

use datasets::TableWriter;
use flow::plan::OutletId;
use flow::{Error, Key, Record, Span, Time};
use runtime::RunFolder;
use stages::{Prediction, prediction_values};
use twox_hash::XxHash3_128;

use crate::baseline::Clock;
use crate::calendar::Calendar;
use crate::tally::Tally;

/// The tallies of the model and of its baselines, on the same rows.
#[derive(Clone, Default)]
pub struct Tallies {
    pub model: Tally,
    pub clock: Tally,
    pub same_as_now: Tally,
}

impl Tallies {
    /// Says plainly whether the model beats the clock.
    pub fn verdict(&self) -> String {
        let [model, clock] = [&self.model, &self.clock].map(|tally| tally.whole().mcc());
        let scores = format!("an MCC of {model:.3} against {clock:.3}");
        match self.model.interval(Some(&self.clock)).filter(|_| self.model.can_judge()) {
            None => "There are too few scored labels to say whether the model beats the clock baseline.".into(),
            Some([low, _]) if low > 0.0 => format!("The model beats the clock baseline, with {scores}."),
            Some([_, high]) if high < 0.0 => format!("The model does not beat the clock baseline: it has {scores}."),
            Some(_) => {
                format!("The model and the clock baseline are level within the noise between days, with {scores}.")
            }
        }
    }
}

struct Waiting {
    time: Time,
    prediction: Prediction,
    clock: (f32, bool),
    present_now: bool,
}

#[derive(Default)]
pub struct House {
    pub tallies: Tallies,
    pub served_rows: u64,
    pub calendar: Calendar,
    step: Span,
    digest: XxHash3_128,
    clock: Clock,
    last_label: bool,
    /// The rows whose label lies up to a horizon ahead.
    waiting: VecDeque<Waiting>,
}

#[derive(Default)]
pub struct Scorer {
    pub step: Span,
    pub houses: BTreeMap<Key, House>,
    pub writer: Option<TableWriter>,
}

impl House {
    /// Settles the rows that were about `now` or earlier. `label` is the one for `now`.
    fn settle(
        &mut self,
        key: &Key,
        now: Time,
        label: Option<bool>,
        writer: &mut Option<TableWriter>,
    ) -> Result<(), Error> {
        while let Some(Waiting { time, prediction, clock, present_now }) =
            self.waiting.pop_front_if(|row| row.time + row.prediction.horizon <= now)
        {
            let label = label.filter(|_| time + prediction.horizon == now);
            label.inspect(|label| self.clock.learn(prediction.minute_of_week, *label));
            let answer = prediction.served.as_ref().map(|served| (served.probability, served.predicted));
            self.calendar.add(time + prediction.horizon, prediction.minute_of_week, answer, label, self.step);
            let Some(served) = prediction.served else { continue };
            self.served_rows += 1;
            let mut bytes = [served.predicted.into(); 13];
            bytes[..8].copy_from_slice(&time.0.to_le_bytes());
            bytes[8..12].copy_from_slice(&served.probability.to_le_bytes());
            self.digest.write(&bytes);
            if let Some(label) = label {
                self.tallies.model.add(time, (served.probability, served.predicted), label);
                self.tallies.clock.add(time, clock, label);
                self.tallies.same_as_now.add(time, (present_now.into(), present_now), label);
            }
            if let Some(writer) = writer {
                writer.write(Record::new(key.clone(), time, prediction_values(served, label)))?;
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
        let clock = house.clock.predict(time, prediction.minute_of_week);
        house.waiting.push_back(Waiting { time, prediction, clock, present_now: house.last_label });
        house.settle(&key, time, label, &mut self.writer)
    }

    /// Settles the rows whose label never came, and gives the digest.
    pub fn finish(&mut self) -> Result<String, Error> {
        let mut digest = XxHash3_128::new();
        for (key, house) in &mut self.houses {
            house.settle(key, Time::END, None, &mut self.writer)?;
            digest.write(key.as_str().as_bytes());
            digest.write(&house.digest.finish_128().to_le_bytes());
        }
        self.writer.take().map(TableWriter::finish).transpose()?;
        Ok(format!("{:032x}", digest.finish_128()))
    }
}
