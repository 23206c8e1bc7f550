//! What a pipeline predicts, and how its labels stand in rows and in models.

use std::collections::BTreeSet;

use flow::{Type, Value};
use models::MAX_CLASSES;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::FieldKind;

/// What kind of thing the label is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase", try_from = "Json")]
#[schemars(!try_from)]
pub enum Target {
    /// On or off. Scored by MCC.
    #[default]
    Presence,
    /// One of 2 to 64 whole numbers or words, as in `{ classes = [0, 1, 2] }`. Scored by MCC.
    Classes(Vec<Json>),
    /// Any number. Scored by RMSE.
    Number,
}

/// A [`Target`] whose classes are yet to be found in the data.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    Presence,
    Classes,
    Number,
}

/// A class as the data may write it.
fn spelling(class: &Json) -> String {
    class.as_str().map_or_else(|| class.to_string(), |word| word.trim().to_lowercase())
}

impl TryFrom<Json> for Target {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        let listed = json.as_object().filter(|table| table.len() == 1).and_then(|_| json["classes"].as_array());
        let classes = match (json.as_str(), listed) {
            (Some("presence"), _) => return Ok(Self::Presence),
            (Some("number"), _) => return Ok(Self::Number),
            (_, Some(classes)) => classes,
            _ => return Err("`target` must be \"presence\", \"number\" or a table such as { classes = [0, 1, 2] }"),
        };
        let is_sound = (2..=MAX_CLASSES).contains(&classes.len())
            && (classes.iter().all(Json::is_i64) || classes.iter().all(Json::is_string))
            && classes.iter().map(spelling).collect::<BTreeSet<_>>().len() == classes.len();
        let rule = "`classes` must list 2 to 64 different whole numbers, or as many words";
        is_sound.then(|| Self::Classes(classes.clone())).ok_or(rule)
    }
}

impl Target {
    /// The same as the models know it. Their label for a class is its place in the list.
    pub fn learnt(&self) -> models::Target {
        match self {
            Self::Presence => models::Target::Binary,
            Self::Classes(classes) => models::Target::Classes(classes.len()),
            Self::Number => models::Target::Number,
        }
    }

    /// Its classes in small letters.
    pub fn spellings(&self) -> Vec<String> {
        if let Self::Classes(classes) = self { classes.iter().map(spelling).collect() } else { Vec::new() }
    }

    /// How a step combines the label's values, if its field was `written` with this kind.
    pub fn kind(&self, written: FieldKind) -> FieldKind {
        match (self, written) {
            (Self::Presence, _) => FieldKind::Flag,
            (Self::Classes(_), _) => FieldKind::Class,
            (Self::Number, FieldKind::Counter | FieldKind::Amount) => written,
            (Self::Number, _) => FieldKind::Reading,
        }
    }

    /// The type of a label or a prediction in a table.
    pub fn holds(&self) -> Type {
        match self {
            Self::Presence => Type::Flag,
            Self::Classes(classes) if classes.iter().all(Json::is_string) => Type::Text,
            Self::Classes(_) => Type::Integer,
            Self::Number => Type::Number,
        }
    }

    /// A model's label as a cell of that type.
    pub fn cell(&self, label: Option<f64>) -> Value {
        let Some(label) = label else { return Value::Null };
        match self {
            Self::Presence => Value::Flag(label != 0.0),
            Self::Number => Value::Number(label),
            Self::Classes(classes) => match classes.get(label as usize) {
                Some(Json::String(word)) => Value::Text(word.as_str().into()),
                class => class.and_then(Json::as_i64).map_or(Value::Null, Value::Integer),
            },
        }
    }

    /// The reverse of [`cell`](Self::cell).
    pub fn label(&self, cell: &Value) -> Option<f64> {
        let Self::Classes(classes) = self else { return cell.number() };
        let is_meant = |class: &Json| (class.as_i64(), class.as_str()) == (cell.integer(), cell.text());
        classes.iter().position(is_meant).map(|place| place as f64)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_class_keeps_its_name_and_a_doubtful_list_is_refused() {
        for (classes, cell) in [(json!([5, 0]), Value::Integer(0)), (json!(["Low", "Off"]), Value::Text("Off".into()))]
        {
            let target = Target::try_from(json!({ "classes": classes })).unwrap();
            assert_eq!((target.label(&cell), target.label(&Value::Null)), (Some(1.0), None));
            assert_eq!((target.cell(Some(1.0)), serde_json::from_value(json!(target)).ok()), (cell, Some(target)));
        }
        for classes in [json!([1]), json!([1, "a"]), json!(["a", "A"]), json!([0.5, 1]), (0..65).collect()] {
            assert!(Target::try_from(json!({ "classes": classes })).is_err());
        }
    }
}
