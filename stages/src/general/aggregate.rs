//! What a window works out, such as `mean(temperature)`, in parts that can be merged.

use flow::plan::{Fault, suggest};
use flow::{Record, Schema, Type, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::Expression;
use crate::field::Further;

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Std,
    Median,
    First,
    Last,
    List,
}

const FUNCTIONS: [(&str, Function); 10] = {
    use Function::*;
    [
        ("count", Count),
        ("sum", Sum),
        ("mean", Mean),
        ("min", Min),
        ("max", Max),
        ("std", Std),
        ("median", Median),
        ("first", First),
        ("last", Last),
        ("list", List),
    ]
};

pub struct Aggregate {
    function: Function,
    argument: Option<Expression>,
    /// The type in which the argument is taken.
    takes: Type,
}

/// An aggregate over some consecutive records. Nulls are left out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    count: u64,
    /// The sum, or the least or the greatest.
    total: f64,
    /// The sum of the squared distances from the mean.
    spread: f64,
    values: Vec<Value>,
}

impl Aggregate {
    pub fn new(path: &[&str], text: &str, schema: &Schema) -> Result<Self, Fault> {
        let call = text.trim_end().strip_suffix(')').and_then(|call| Some((call.find('(')?, call.len())));
        let (open, close) = call.ok_or_else(|| Fault::at(path, "write an aggregate as in \"mean(temperature)\""))?;
        let name = text[..open].trim();
        let function =
            FUNCTIONS.iter().find(|(own, _)| name.eq_ignore_ascii_case(own) || (name, *own) == ("avg", "mean"));
        let unknown = || Fault::at(path, format!("there is no aggregate `{name}`")).within(text, 0);
        let function = function.ok_or_else(|| unknown().hint(suggest(name, &FUNCTIONS.map(|(own, _)| own))))?.1;
        let is_bare = function == Function::Count && ["", "*"].contains(&text[open + 1..close].trim());
        let argument = (!is_bare).then(|| Expression::inside(path, text, open + 1..close, schema)).transpose()?;
        let holds = argument.as_ref().and_then(|argument| argument.holds);
        let takes = match (function, holds) {
            (Function::Count | Function::First | Function::Last | Function::List, _) => holds.unwrap_or(Type::Json),
            (_, Some(Type::Flag)) => Type::Flag,
            (_, Some(Type::Number | Type::Integer) | None) => Type::Number,
            (_, Some(other)) => {
                return Err(
                    Fault::at(path, format!("`{name}` takes numbers, and this is {other}")).within(text, open + 1)
                );
            }
        };
        Ok(Self { function, argument, takes })
    }

    pub fn gives(&self) -> Type {
        match self.function {
            Function::Count => Type::Integer,
            Function::First | Function::Last => self.takes,
            Function::List => Type::Json,
            _ => Type::Number,
        }
    }

    pub fn argument(&self, record: &Record, further: &mut Further) -> Result<Value, String> {
        self.argument.as_ref().map_or(Ok(Value::Flag(true)), |own| own.on(record, further)?.value(self.takes))
    }

    pub fn add(&self, part: &mut Part, value: Value) {
        match self.function {
            _ if value.is_null() => {}
            Function::Median | Function::First | Function::Last | Function::List => self.keep(part, [value]),
            _ => self.merge(part, &Part { count: 1, total: value.number().unwrap_or(0.0), ..Part::default() }),
        }
    }

    fn keep(&self, part: &mut Part, later: impl IntoIterator<Item = Value>) {
        part.values.extend(later);
        match self.function {
            Function::First => part.values.truncate(1),
            Function::Last => drop(part.values.drain(..part.values.len().saturating_sub(1))),
            _ => {}
        }
    }

    pub fn merge(&self, part: &mut Part, later: &Part) {
        if !later.values.is_empty() {
            self.keep(part, later.values.iter().cloned());
        }
        let (before, added) = (part.count as f64, later.count as f64);
        if self.function == Function::Std && before * added > 0.0 {
            part.spread += (later.total / added - part.total / before).powi(2) * before * added / (before + added);
        }
        part.total = match self.function {
            _ if later.count == 0 => part.total,
            Function::Min if part.count > 0 => part.total.min(later.total),
            Function::Max if part.count > 0 => part.total.max(later.total),
            _ => part.total + later.total,
        };
        (part.count, part.spread) = (part.count + later.count, part.spread + later.spread);
    }

    pub fn result(&self, mut part: Part) -> Value {
        let count = part.count as f64;
        let number = match self.function {
            Function::Count => return Value::Integer(part.count as i64),
            Function::First | Function::Last => return part.values.pop().unwrap_or_default(),
            Function::List => {
                return Value::Text(
                    part.values.iter().map(|own| own.to_json(self.takes)).collect::<Json>().to_string().into(),
                );
            }
            Function::Median => {
                let mut numbers: Vec<_> = part.values.iter().filter_map(Value::number).collect();
                numbers.sort_by(f64::total_cmp);
                let lower = numbers.len().checked_sub(1).map(|last| numbers[last / 2]);
                lower.map(|lower| lower.midpoint(numbers[numbers.len() / 2]))
            }
            _ if part.count == 0 => None,
            Function::Mean => Some(part.total / count),
            Function::Std => (part.count > 1).then(|| (part.spread / (count - 1.0)).sqrt()),
            Function::Sum | Function::Min | Function::Max => Some(part.total),
        };
        number.map_or(Value::Null, Value::Number)
    }
}
