//! Adds what a table says about a record's sensor.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flow::plan::{Blueprint, Fault, Site, Surroundings};
use flow::{Error, Operator, Output, Record, Schema, Spread, Stage, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::series::add_new;
use crate::sensors::subject::{Subject, read_file};

/// Looks a record's key or field up in a small table, and adds that row's cells as text. Without a row, they are null.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Annotate {
    /// The field to look up. By default, the key.
    field: Option<String>,
    /// A CSV file whose first column holds what is looked up. It is read as the plan is made.
    file: Option<PathBuf>,
    /// The names of the added fields. Without them, the file's first line has the names. With them it has none, and a
    /// colon may end its first column.
    adds: Vec<String>,
    /// Rows besides the file's, as in `{ sensor7 = ["kitchen", "north"] }`.
    rows: BTreeMap<String, Vec<String>>,
}

impl Annotate {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let first = text.trim_start().lines().next().unwrap_or_default();
        let delimiter = (*b"\t;,").into_iter().max_by_key(|mark| first.matches(char::from(*mark)).count());
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(delimiter.unwrap_or(b',')).has_headers(false).flexible(true).trim(csv::Trim::All);
        let has_headings = self.adds.is_empty();
        for row in reader.from_reader(text.as_bytes()).records() {
            let row = row.map_err(|cause| cause.to_string())?;
            let (line, mut cells): (_, Vec<_>) = (row.position().map_or(0, csv::Position::line), row.iter().collect());
            // Spreadsheets pad rows with empty cells.
            while cells.len() > self.adds.len() + 1 && cells.pop_if(|last| last.is_empty()).is_some() {}
            if let Some((id, first)) =
                cells[0].rsplit_once(':').filter(|_| !has_headings && cells.len() == self.adds.len())
            {
                cells.splice(..1, [id.trim(), first.trim()]);
            }
            let (id, rest): (_, Vec<_>) = (cells[0], cells[1..].iter().map(ToString::to_string).collect());
            match self.rows.get(id) {
                _ if cells.iter().all(|cell| cell.is_empty()) => {}
                _ if self.adds.is_empty() && !rest.is_empty() => self.adds = rest,
                _ if rest.is_empty() || rest.len() != self.adds.len() => {
                    return Err(format!(
                        "line {line} has {} cells, and needs {}",
                        cells.len(),
                        self.adds.len().max(1) + 1
                    ));
                }
                Some(known) if *known != rest => return Err(format!("line {line} says something else about `{id}`")),
                _ => drop(self.rows.insert(id.into(), rest)),
            }
        }
        Ok(())
    }

    /// Also makes `schema` that of the output.
    fn lookup(self, schema: &mut Schema) -> Result<Lookup, Fault> {
        Fault::unless(!self.adds.is_empty(), "adds", "given, unless `file` has headings")?;
        Fault::unless(self.rows.values().all(|row| row.len() == self.adds.len()), "rows", "as long as `adds`")?;
        let (subject, place) = (Subject::new(self.field.as_deref(), schema)?, schema.known().len());
        self.adds.iter().try_for_each(|name| add_new(schema, "adds", name, Type::Text).map(drop))?;
        // Rows share their equal cells, which then stay in the processor's cache.
        let mut cells = BTreeMap::from([(String::new(), Value::Null)]);
        let mut cell = |text| cells.entry(text).or_insert_with_key(|text| Value::Text(text.as_str().into())).clone();
        let rows = self.rows.into_iter().map(|(id, row)| (id, row.into_iter().map(&mut cell).collect())).collect();
        Ok(Lookup { subject, place, rows, unknown: vec![Value::Null; self.adds.len()] })
    }
}

impl Blueprint for Annotate {
    const NAME: &str = "annotate";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        let Some(file) = self.file.clone() else { return Ok(()) };
        let text = read_file(&file, surroundings)?;
        self.read(&text).map_err(|cause| Fault::at(&["file"], format!("in {}, {cause}", file.display())))
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let mut schema = site.input().plain();
        let lookup = self.lookup(&mut schema)?;
        site.output(schema);
        Ok(Operator::stage(lookup))
    }
}

struct Lookup {
    subject: Subject,
    place: usize,
    rows: crate::keyed::Lookup<String, Vec<Value>>,
    unknown: Vec<Value>,
}

impl Stage for Lookup {
    type State = ();

    fn record(&self, (): &mut (), _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        let row = self.subject.text(&record).and_then(|id| self.rows.get(&*id)).unwrap_or(&self.unknown);
        // A message's further fields stay last.
        let rest = (record.values.len() > self.place).then(|| record.values.pop()).flatten();
        record.values.extend_from_slice(row);
        record.values.extend(rest);
        out.send(0, record);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flow::Time;

    use super::*;
    use crate::testing::conform;

    fn annotated(settings: &str, file: &str) -> Result<String, String> {
        let (mut annotate, mut schema): (Annotate, _) = (toml::from_str(settings).unwrap(), Schema::default());
        annotate.read(file)?;
        let records = ["a:1", "b"].map(|key| (0, Record::new(key.into(), Time(0), Vec::new())));
        let sent = conform(&annotate.lookup(&mut schema).map_err(|fault| fault.message)?, records.into()).remove(0);
        Ok(sent.iter().map(|record| serde_json::json!(schema.fields(record).unwrap()).to_string()).collect())
    }

    #[test]
    fn a_table_gives_the_same_in_each_of_its_forms() {
        let expected = r#"{"room":"hall","side":"north"}{"room":null,"side":null}"#;
        for (settings, file) in [
            ("", "id,room,side\na:1,hall,north\nb,,\n"),
            ("", "\nid;room;side;\n\"a:1\" ; hall;north;\n;;;\na:1;hall;north"),
            ("adds = ['room', 'side']", "c:x,y\na:1:hall,north"),
            ("adds = ['room', 'side']\nrows.'a:1' = ['hall', 'north']", ""),
        ] {
            assert_eq!(annotated(settings, file).as_deref(), Ok(expected), "{file}");
        }
        assert_eq!(annotated("", "id,room\na,hall\na,loft").unwrap_err(), "line 3 says something else about `a`");
        assert_eq!(annotated("", "id,room\na,hall,x").unwrap_err(), "line 2 has 3 cells, and needs 2");
    }
}
