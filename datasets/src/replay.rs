//! The readings of some files in time order, whatever order their rows are in.

use flow::{Effect, Error, Key, Output, Reject, Time};
use stages::gateway::Sample;

use crate::samples::Unpacker;
use crate::sorting::{Script, Sorted, sort};
use crate::spool::Bookmark;
use crate::{Readings, Shaping};

struct Open {
    script: Script,
    houses: Vec<Key>,
    sorted: Sorted,
    unpacker: Unpacker,
}

pub(crate) struct Replay {
    /// Called when the first reading is needed, so that a replay that has ended needs no files.
    script: Box<dyn Fn() -> Result<Script, Error> + Send>,
    shaping: Shaping,
    open: Option<Open>,
    position: Bookmark,
    was_last: bool,
}

impl Replay {
    pub fn new(script: impl Fn() -> Result<Script, Error> + Send + 'static, shaping: &Shaping) -> Self {
        Self {
            script: Box::new(script),
            shaping: shaping.clone(),
            open: None,
            position: Bookmark::default(),
            was_last: false,
        }
    }

    fn open(&mut self) -> Result<Open, Error> {
        let script = (self.script)()?;
        let mut sorted = sort(&script, &self.shaping)?;
        if !self.position.fits(&sorted.spool) {
            let house = script.houses.first().map_or("", |(house, _)| house);
            return Err(Error::failed(format!(
                "the data of `{house}` has changed since this run began; start a new run"
            )));
        }
        let mut unpacker = Unpacker::default();
        for _ in 0..self.position.entries {
            let (head, _) = unpacker.read(&sorted.spool.take()?.ok_or(Error::Truncated)?)?;
            sorted.admit(&head);
        }
        // A reading of another home has no samples, and only moves the time on.
        let names = || script.houses.iter().map(|(name, _)| name);
        let first = names().find(|name| script.is_own(name));
        let key = |name| script.key.as_ref().or(first.filter(|_| !script.is_own(name))).unwrap_or(name).as_str().into();
        let houses = names().map(key).collect();
        Ok(Open { script, houses, sorted, unpacker })
    }
}

impl Readings for Replay {
    fn next(&mut self, samples: &mut Vec<Sample>, out: &mut Output) -> Result<Option<(Key, Time)>, Error> {
        if self.open.is_none() {
            self.open = Some(self.open()?);
        }
        let Some(Open { script, houses, sorted, unpacker }) = &mut self.open else { return Ok(None) };
        loop {
            self.position.send_rejects(&mut sorted.spool, out)?;
            let Some(entry) = sorted.spool.take()? else { return Ok(None) };
            let (file, (head, own)) = (entry.file, unpacker.read(&entry)?);
            self.position.entries += 1;
            if sorted.admit(&head) {
                self.was_last = sorted.tame[head.house as usize] == 0 && script.has_own_logs();
                samples.extend_from_slice(own);
                return Ok(Some((houses[head.house as usize].clone(), head.time)));
            }
            let origin = format!("{}:{}", script.inputs[file].path.display(), head.line);
            let reason = "its time is more than a year from the rest of the house's".into();
            out.effect(Effect::Reject(Reject { origin, reason, text: head.time.to_string() }));
        }
    }

    fn was_last(&self) -> bool {
        self.was_last
    }

    fn progress(&self) -> f64 {
        self.open.as_ref().map_or(0.0, |open| self.position.entries as f64 / open.sorted.entries.max(1) as f64)
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&self.position)?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        (self.position, self.open) = (postcard::from_bytes(position)?, None);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flow::{Source, Span};
    use proptest::prelude::*;
    use stages::FieldKind;

    use super::*;
    use crate::{Field, History, file_with};

    fn history(path: &std::path::Path, from: &str) -> impl Source + use<> {
        let fields = [from, "absent"].map(|name| Field::of(name, FieldKind::Reading)).into();
        let (step, hold, timezone) = (Span::minutes(1), Span::ZERO, String::from("Europe/Berlin"));
        let (houses, (layout, devices)) = ([("a".into(), timezone.clone())].into(), Default::default());
        let shaping = Shaping {
            step,
            hold,
            presence_hold: hold,
            timezone,
            fields,
            label: None,
            target: stages::Target::Presence,
        };
        History { history: path.into(), layout, houses, takes_any: false, devices, shaping }.rows("".into())
    }

    /// The rows' first values and the rejects of a table, read with a restart before every row.
    fn replay(header: &str, lines: &[String], from: &str) -> (Vec<f64>, Vec<Reject>) {
        let file = file_with(format!("{header}\n{}", lines.join("\n")));
        let open = || history(file.path(), from);
        let (mut source, mut out) = (open(), Output::default());
        while source.next_time(&mut out).unwrap() != Time::END {
            source.send_next(&mut out).unwrap();
            let position = source.position().unwrap();
            source = open();
            source.seek(&position).unwrap();
        }
        let reject = |effect| if let Effect::Reject(reject) = effect { reject } else { panic!("{effect:?}") };
        let values = out.records.iter().filter_map(|(_, record)| record.values[0].number());
        (values.collect(), out.effects.into_iter().map(reject).collect())
    }

    fn line(minute: u32) -> String {
        format!("2020-01-01 10:{minute:02}:00,{minute}")
    }

    proptest! {
        #![proptest_config(crate::seeded(20))]

        #[test]
        fn lines_in_any_order_are_replayed_in_time_order(minutes in Just((0..12).collect::<Vec<u32>>()).prop_shuffle()) {
            let lines: Vec<_> = minutes.into_iter().map(line).chain(["broken".into()]).collect();
            let (values, rejects) = replay("time,x", &lines, "x");
            prop_assert_eq!((values, rejects.len()), ((0..12).map(f64::from).collect::<Vec<_>>(), 1));
        }

        #[test]
        fn both_passes_of_the_repeated_hour_are_kept(is_interleaved: bool, is_reversed: bool, gap in 0..4_usize) {
            let walls = ["01:40", "02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00"];
            let mut rows: Vec<_> = (0..).zip(walls).collect();
            // Where the times jump back, a missing row does no harm.
            if is_interleaved { rows.sort_by_key(|(_, wall)| *wall) } else { _ = rows.remove(gap) }
            let mut lines: Vec<_> = rows.iter().map(|(value, wall)| format!("2024-10-27 {wall},{value}")).collect();
            if is_reversed { lines.reverse() }
            rows.sort();
            prop_assert_eq!(replay("time,x", &lines, "x").0, rows.iter().map(|(value, _)| f64::from(*value)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn each_bad_line_and_wild_time_is_rejected_once_with_its_number() {
        let [late, early] = ["2099", "1970"].map(|year| line(2).replace("2020", year));
        let lines = [line(1), line(2) + "x", String::new(), "soon,1".into(), late, line(3), early, line(4)];
        let (values, rejects) = replay("time,x", &lines, "x");
        let numbers: Vec<_> = rejects.iter().map(|reject| reject.origin.rsplit(':').next().unwrap()).collect();
        assert_eq!((values, numbers, &rejects[1].text), (vec![1.0, 3.0, 4.0], vec!["3", "5", "8", "6"], &lines[3]));
    }

    #[test]
    fn a_state_of_home_assistant_holds_until_it_changes_or_is_unavailable() {
        let line = |(state, minute)| format!("sensor.hall_temperature,{state},2025-01-01T10:0{minute}:00Z");
        let lines = [("20", 0), ("unavailable", 2), ("21", 5), ("22", 7)].map(line);
        assert_eq!(
            replay("entity_id,state,last_changed", &lines, "hall/temperature").0,
            [20.0, 20.0, 21.0, 21.0, 22.0]
        );
    }

    #[test]
    fn a_continued_replay_notices_changed_data() {
        let table = |last| format!("time,x\n{}", [1, 2, 3, last].map(line).join("\n"));
        let (file, mut out) = (file_with(table(4)), Output::default());
        let [mut first, mut second] = [(); 2].map(|()| history(file.path(), "x"));
        first.next_time(&mut out).and_then(|_| first.send_next(&mut out)).unwrap();
        std::fs::write(&file, table(5)).unwrap();
        second.seek(&first.position().unwrap()).unwrap();
        assert!(second.next_time(&mut out).unwrap_err().to_string().contains("has changed"));
    }
}
