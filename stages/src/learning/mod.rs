//! The kinds that fit a model to any records, and that apply the latest one to others.

mod apply;
mod fit;

use flow::Record;
use flow::format::Format;
use flow::plan::Kind;
use serde::{Deserialize, Serialize};

use crate::field::{Field, Further};

pub const KINDS: [Kind; 3] =
    [Kind::of::<fit::Fit>(), apply::kind::<apply::Classify>(), apply::kind::<apply::Regress>()];

const FORMAT: Format = Format { name: "model from `fit`", magic: *b"MIFT", version: 1 };

/// The content of a model's blob.
#[derive(Serialize, Deserialize)]
struct Fitted {
    features: Vec<String>,
    /// None, for a model of a number.
    classes: Vec<String>,
    model: models::Model,
}

/// A field as a number that a model can take, unless it is missing or none.
fn number(field: &Field, record: &Record, further: &mut Further) -> Result<Option<f64>, String> {
    let number = match field {
        Field::Known(at, _) => record.values[*at].number(),
        Field::Time => Some(record.time.0 as f64 / 1e6),
        _ => field.json(record, further).map(|json| json.as_f64().or(json.as_bool().map(f64::from)))?,
    };
    Ok(number.filter(|number| number.abs() < f64::from(f32::MAX)))
}

/// A record's features, with NaN for each that is missing.
fn row(features: &[Field], record: &Record, further: &mut Further) -> Result<Vec<f32>, String> {
    features.iter().map(|field| Ok(number(field, record, further)?.map_or(f32::NAN, |number| number as f32))).collect()
}

/// The field of this name, if it can hold numbers.
fn numeric(name: &str, schema: &flow::Schema) -> Option<Field> {
    use flow::Type::{Flag, Integer, Number};
    let field = Field::find(name, schema);
    field.filter(|own| matches!(own, Field::Further(..)) || matches!(own.holds(), Flag | Integer | Number))
}
