//! Lets through the members of a large set, in about ten bits each.

use std::path::PathBuf;

use fastbloom::BloomFilter;
use flow::plan::{Blueprint, Fault, Site, Surroundings};
use flow::{Error, Operator, Output, Record, Spread, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::subject::{Subject, hash, read_file};

/// Passes the records whose key or field is in a set, and by mistake a few others. The rest go to the port `others`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bloom {
    /// The field to test. By default, the key.
    field: Option<String>,
    /// Members of the set.
    members: Vec<String>,
    /// A file of further members, one on each line. It is read as the plan is made.
    file: Option<PathBuf>,
    /// If the file is a table, what ends its first column, such as `","`.
    separator: Option<char>,
    /// The share of other values that may pass.
    error: f64,
    /// The number of hashes, and the bits.
    #[schemars(skip)]
    filter: (u32, Vec<u64>),
}

impl Default for Bloom {
    fn default() -> Self {
        Self { field: None, members: Vec::new(), file: None, separator: None, error: 0.01, filter: Default::default() }
    }
}

struct Sieve(Subject, BloomFilter);

impl Bloom {
    fn sieve(self, schema: &flow::Schema) -> Result<Sieve, Fault> {
        let (hashes, bits) = self.filter;
        Ok(Sieve(Subject::new(self.field.as_deref(), schema)?, BloomFilter::from_vec(bits).seed(&0).hashes(hashes)))
    }
}

impl Blueprint for Bloom {
    const NAME: &str = "bloom";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        Fault::unless((1e-9..=0.5).contains(&self.error), "error", "from 1e-9 to 0.5")?;
        let text = self.file.as_ref().map(|file| read_file(file, surroundings)).transpose()?.unwrap_or_default();
        let lines = text.lines().filter_map(|line| line.split(|mark| Some(mark) == self.separator).next());
        let lines = lines.map(str::trim).filter(|line| !line.is_empty());
        let members: Vec<_> = lines.chain(self.members.iter().map(String::as_str)).map(hash).collect();
        Fault::unless(!members.is_empty(), "members", "given, unless `file` has some")?;
        // The formula holds on average. With room to spare, it also holds for a small set that is unlucky.
        let mut filter = BloomFilter::with_false_pos(self.error).seed(&0).expected_items(members.len() * 11 / 10 + 32);
        members.into_iter().for_each(|member| _ = filter.insert_hash(member));
        self.filter = (filter.num_hashes(), filter.iter().collect());
        Ok(())
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        site.output(site.input());
        site.port("others", site.input());
        self.sieve(&site.input()).map(Operator::stage)
    }
}

impl Stage for Sieve {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let passes = self.0.text(&record).is_some_and(|text| self.1.contains_hash(hash(&text)));
        out.send(usize::from(!passes), record);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flow::{Schema, Time, Type, Value};

    use super::*;
    use crate::testing::conform;

    #[test]
    fn every_member_passes_and_others_within_the_stated_error() {
        for (size, error) in [(3, 0.01), (788, 0.01), (20_000, 0.001)] {
            let members = (0..size).map(|id: i64| id.to_string()).collect();
            let mut bloom = Bloom { field: Some("id".into()), members, error, ..Bloom::default() };
            bloom.settle(&Surroundings::default()).unwrap();
            assert!(bloom.filter.1.len() as i64 <= 16 + size / 3);
            let records = (0..size + 100_000).map(|id| (0, Record::new("".into(), Time(0), vec![Value::Integer(id)])));
            let sent = conform(&bloom.sieve(&Schema::new([("id", Type::Integer)])).unwrap(), records.collect());
            assert!(sent[1].iter().all(|record| record.values[0].integer().unwrap() >= size));
            assert!((1.0 - error) * 100_000.0 <= sent[1].len() as f64, "{} of {size}", sent[1].len());
        }
    }
}
