//! The `plot` kind.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Record, Type};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::blob::{self, Namer};

use crate::chart::{Axis, Series, Style, chart};

const MOST_LINES: usize = 32;
/// The axes cannot be labelled beyond this.
const LARGEST: f64 = 1e15;

/// Draws a line chart of each record, and sends it in SVG as a `name` and a `content`. Each line is a field that holds a
/// list of numbers, as a `window` makes with `list`. A null breaks its line.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plot {
    /// The fields to draw, up to 32. By default, all that hold JSON.
    #[serde(default)]
    fields: Vec<String>,
    /// Each file's name, in which `{field}`, `{key}` and `{time}` stand for the record's. `"{key}-{time}.svg"` by default.
    name: Option<String>,
}

fn line(name: &str, at: usize, record: &Record) -> Result<Series, String> {
    let numbers = serde_json::from_str::<Vec<Option<f64>>>(record.values[at].text().unwrap_or("[]")).ok();
    let numbers = numbers.filter(|all| all.iter().flatten().all(|number| number.abs() <= LARGEST));
    let numbers = numbers.ok_or_else(|| format!("`{name}` is no list of numbers up to 1e15"))?;
    Ok(Series::new(name, Style::Line, (1..).zip(numbers).map(|(x, y)| (f64::from(x), y.unwrap_or(f64::NAN)))))
}

impl Blueprint for Plot {
    const NAME: &str = "plot";

    fn build(mut self, site: &mut Site) -> Result<Operator, Fault> {
        let input = site.input();
        if self.fields.is_empty() {
            self.fields.extend(input.known().iter().filter(|own| own.holds == Type::Json).map(|own| own.name.clone()));
        }
        let find = |name: &String| input.position(name).ok_or_else(|| Fault::no_field(&["fields"], name, &input));
        let places = self.fields.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let are_lists = places.iter().all(|at| input.columns[*at].holds == Type::Json);
        let rule = "from 1 to 32 fields with lists, such as a `window` makes with `list`";
        Fault::unless(are_lists && (1..=MOST_LINES).contains(&places.len()), "fields", rule)?;
        let namer = Namer::new(self.name.as_deref().or(Some("{key}-{time}.svg")), &input)?;
        site.port(blob::PORT, blob::schema());
        Ok(stages::each(input, move |record| {
            let lines = self.fields.iter().zip(&places).map(|(name, at)| line(name, *at, record));
            let title = flow::excerpt(record.key.as_str(), 50).replace(char::is_control, " ");
            let svg = chart(Axis::Number, [&title, ""], &lines.collect::<Result<Vec<_>, _>>()?);
            record.values = blob::record(record.key.clone(), record.time, &namer.of(record)?, svg.into_bytes()).values;
            Ok(Some(0))
        }))
    }
}
