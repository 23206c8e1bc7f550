//! An expression over a record's fields, checked in the plan and compiled once.

mod arithmetic;
mod check;
mod language;

use std::cell::RefCell;

use flow::plan::{Fault, is_slip};
use flow::{Record, Schema, Type, Value, excerpt};
use rhai::{AST, Dynamic, Scope};
use serde_json::Value as Json;

use self::arithmetic::Term;
use self::check::{Samples, parts, variable};
use self::language::{ENGINE, Source, explain};
use crate::field::{Field, Further};

const LONGEST: usize = 4096;

struct Variable {
    name: String,
    /// With none, it is `record`, the object of all fields.
    field: Option<Field>,
    /// Whether a further field must be a number.
    is_numeric: bool,
}

pub struct Expression {
    /// The type of its result, unless that depends on a field whose type the plan does not know.
    pub holds: Option<Type>,
    /// With none, the expression is its one variable.
    ast: Option<AST>,
    short_cut: Option<Term>,
    variables: Vec<Variable>,
    scope: RefCell<Scope<'static>>,
    handles_null: bool,
    schema: Schema,
}

/// What an expression gave.
pub struct Outcome(Dynamic);

fn dynamic(json: &Json) -> Dynamic {
    match json {
        Json::Null => Dynamic::UNIT,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Dynamic::from)
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(dynamic).collect(),
        Json::Object(fields) => {
            Dynamic::from_map(fields.iter().map(|(name, own)| (name.into(), dynamic(own))).collect())
        }
    }
}

impl Expression {
    /// `text` is the value of the setting at `path`.
    pub fn new(path: &[&str], text: &str, schema: &Schema) -> Result<Self, Fault> {
        Self::inside(path, text, 0..text.len(), schema)
    }

    /// For an expression that is this `part` of the setting.
    pub fn inside(path: &[&str], text: &str, part: std::ops::Range<usize>, schema: &Schema) -> Result<Self, Fault> {
        let fault = |(message, at): (String, usize)| Fault::at(path, message).within(text, part.start + at);
        if text.len() > LONGEST || text[part.clone()].trim().is_empty() {
            return Err(Fault::at(path, "an expression must have from 1 to 4,096 characters"));
        }
        let source = Source::new(&text[part.clone()]).map_err(fault)?;
        let (ast, mut variables, mut samples) = (source.compile().map_err(fault)?, Vec::new(), Samples::default());
        let parts = parts(&ast);
        for (name, position) in parts.iter().filter_map(|(part, _)| Some((variable(part)?, part.position()))) {
            let field = Field::find(name, schema).filter(|_| name != "record" || schema.position(name).is_some());
            let unknown = || Fault::no_field(path, name, schema).within(text, part.start + source.place(position));
            match (&field, schema.known().iter().find(|column| is_slip(name, &column.name))) {
                (None, _) if name != "record" => return Err(unknown()),
                (Some(Field::Further(..)), Some(meant)) => {
                    let hint = format!("did you mean `{}`? If messages have both, write `record.{name}`", meant.name);
                    return Err(unknown().hint(hint));
                }
                _ => {}
            }
            if !variables.iter().any(|other: &Variable| other.name == name) {
                samples.add(name, field.as_ref().map_or(Type::Json, Field::holds));
                variables.push(Variable { name: name.into(), field, is_numeric: false });
            }
        }
        let mut scope = Scope::new();
        for own in &mut variables {
            own.is_numeric = matches!(own.field, Some(Field::Further(..))) && samples.is_numeric(&ast, &own.name);
            scope.push_dynamic(&own.name, Dynamic::UNIT);
        }
        let holds = samples.check(&ast).map_err(|(message, position)| fault((message, source.place(position))))?;
        let short_cut = Term::of(&ast, schema);
        let ast = (parts.len() > 1 || variables.is_empty()).then_some(ast);
        Ok(Self {
            holds,
            ast,
            short_cut,
            variables,
            scope: scope.into(),
            handles_null: source.handles_null,
            schema: schema.clone(),
        })
    }

    /// An expression that must be true or false.
    pub fn condition(path: &[&str], text: &str, schema: &Schema) -> Result<Self, Fault> {
        let expression = Self::new(path, text, schema)?;
        match expression.holds {
            Some(Type::Flag) | None => Ok(expression),
            Some(other) => Err(Fault::at(path, format!("this must be true or false, and is of the type {other}"))),
        }
    }

    fn load(&self, variable: &Variable, record: &Record, further: &mut Further) -> Result<Dynamic, String> {
        Ok(match &variable.field {
            None => dynamic(&self.schema.fields(record)?.into()),
            Some(Field::Key) => record.key.as_str().into(),
            Some(Field::Time) => (record.time.0 as f64 / 1e6).into(),
            Some(Field::Known(at, holds)) => match &record.values[*at] {
                Value::Flag(flag) => (*flag).into(),
                Value::Integer(integer) => (*integer).into(),
                Value::Number(number) => (*number).into(),
                Value::Text(text) if *holds == Type::Text => Dynamic::from(rhai::ImmutableString::from(&**text)),
                other => dynamic(&other.to_json(*holds)),
            },
            Some(Field::Further(name, encoding)) => match further.of(record, *encoding)?.get(name) {
                Some(json) if variable.is_numeric && !json.is_number() => {
                    let number = Value::from_json(json, Type::Number).map_err(|why| format!("in `{name}`, {why}"))?;
                    number.number().map_or(Dynamic::UNIT, Dynamic::from)
                }
                json => json.map_or(Dynamic::UNIT, dynamic),
            },
        })
    }

    /// It is null if a field that it needs is.
    #[inline]
    pub fn on(&self, record: &Record, further: &mut Further) -> Result<Outcome, String> {
        match self.short_cut.as_ref().and_then(|term| term.on(&record.values)) {
            Some(plain) => Ok(Outcome(plain.into())),
            None => self.evaluate(record, further),
        }
    }

    fn evaluate(&self, record: &Record, further: &mut Further) -> Result<Outcome, String> {
        let Some(ast) = &self.ast else { return self.load(&self.variables[0], record, further).map(Outcome) };
        let (mut scope, mut has_null) = (self.scope.borrow_mut(), false);
        for variable in &self.variables {
            let value = self.load(variable, record, further)?;
            has_null |= value.is_unit();
            scope.get_mut(&variable.name).into_iter().zip([value]).for_each(|(slot, value)| *slot = value);
        }
        if has_null && !self.handles_null {
            return Ok(Outcome(Dynamic::UNIT));
        }
        match ENGINE.eval_ast_with_scope(&mut scope, ast).map_err(|error| explain(*error)) {
            Err(reason) if reason.contains("null") => Ok(Outcome(Dynamic::UNIT)),
            other => other.map(Outcome),
        }
    }

    /// Null counts as false.
    pub fn is_true(&self, record: &Record, further: &mut Further) -> Result<bool, String> {
        let outcome = self.on(record, further)?;
        outcome.0.as_bool().or_else(|_| Ok(outcome.value(Type::Flag)?.flag().unwrap_or(false)))
    }
}

impl Outcome {
    pub fn json(&self) -> Result<Json, String> {
        match self.0.as_float() {
            Ok(number) if !number.is_finite() => Err(format!("the result is {number}, as after a division by zero")),
            _ => serde_json::to_value(&self.0).map_err(|cause| cause.to_string()),
        }
    }

    #[inline]
    pub fn value(&self, holds: Type) -> Result<Value, String> {
        match (holds, self.0.as_float(), self.0.as_int()) {
            (Type::Number, Ok(number), _) if number.is_finite() => Ok(Value::Number(number)),
            (Type::Number, _, Ok(whole)) => Ok(Value::Number(whole as f64)),
            (Type::Integer, _, Ok(whole)) => Ok(Value::Integer(whole)),
            _ => Value::from_json(&self.json()?, holds).map_err(|why| excerpt(&why, 200).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use flow::{Encoding, Time};
    use serde_json::json;

    use super::*;

    fn schema(is_open: bool) -> Schema {
        let known = [("n", Type::Integer), ("t", Type::Number), ("room", Type::Text), ("gone", Type::Number)];
        Schema::new(known.into_iter().chain(is_open.then_some(("", Type::Message(Encoding::Json)))))
    }

    fn on(text: &str) -> (Option<Type>, Result<Json, String>) {
        let fields = json!({ "n": 7, "t": 20.5, "room": "é/x", "text": "25", "a b": 2, "deep": { "list": [1, 2] } });
        let cells = schema(true).cells(fields.as_object().unwrap().clone()).unwrap();
        let (record, expression) =
            (Record::new("a/b".into(), Time(1_720_000_000_000_000), cells), Expression::new(&[], text, &schema(true)));
        let expression = expression.unwrap_or_else(|fault| panic!("{text}: {}", fault.message));
        (expression.holds, expression.on(&record, &mut Further::default()).and_then(|outcome| outcome.json()))
    }

    #[test]
    fn expressions_give_what_a_reader_expects() {
        use Type::{Flag, Integer, Number, Text};
        for (text, holds, result) in [
            ("n / 2 + 12 / 8 / 3", Some(Number), json!(4.0)),
            ("n * 2 % 5", Some(Integer), json!(4)),
            ("round(t * 1.8 + 32, 1)", Some(Number), json!(68.9)),
            ("round(t) + sqrt(n + 2).to_int()", Some(Integer), json!(24)),
            (r#"room + "/" + n / 2"#, Some(Text), json!("é/x/3.5")),
            (r#"room.to_upper().starts_with("É") && t > n"#, Some(Flag), json!(true)),
            (r#"key.split("/")[1]"#, None, json!("b")),
            ("if n > 0 { 1 } else { 0.5 }", Some(Number), json!(1)),
            ("if n > 0 { null } else { room }", Some(Text), json!(null)),
            (
                r#"iso(time) + " " + hour(time, "Europe/Lisbon") + weekday(time, "UTC")"#,
                Some(Text),
                json!("2024-07-03T09:46:40Z 103"),
            ),
            ("room in ['a', 'é/x'] && \"it's\" != '' && room.contains('/')", Some(Flag), json!(true)),
            ("gone + 1", Some(Number), json!(null)),
            ("gone != 1", Some(Flag), json!(null)),
            ("(gone ?? 2) / 4", Some(Number), json!(0.5)),
            ("gone == null", Some(Flag), json!(true)),
            ("gone > 1 || t > 1", Some(Flag), json!(true)),
            ("text > 20", None, json!(true)),
            ("text + 1", None, json!(26.0)),
            (r#"deep.list[1] * record["a b"]"#, None, json!(4)),
            ("deep.absent * 2", None, json!(null)),
            ("absent", None, json!(null)),
        ] {
            assert_eq!(on(text), (holds, Ok(result)), "{text}");
        }
        assert_eq!(on("t / (n - 7)").1.unwrap_err(), "the result is inf, as after a division by zero");
        assert!(on("deep > 1").1.unwrap_err().starts_with("in `deep`"));
    }

    #[test]
    fn the_short_cut_gives_what_rhai_does() {
        use proptest::prelude::*;
        use proptest::sample::select;
        use proptest::test_runner::{Config, RngSeed, TestRunner};
        let leaf = select(&["n", "t", "gone", "0", "2", "-3", "0.1", "0.3", "1e308", "9223372036854775807"][..]);
        let join = |(left, sign, right)| format!("({left} {sign} {right})");
        let sum = leaf.prop_map(String::from).prop_recursive(2, 6, 2, move |inner| {
            (inner.clone(), select(&["+", "-", "*", "/", "%"][..]), inner).prop_map(join)
        });
        let test = (sum.clone(), select(&["==", "!=", "<", "<=", ">", ">="][..]), sum.clone()).prop_map(join);
        let chain = (test.clone(), select(&["&&", "||"][..]), test.clone()).prop_map(join);
        let cases = (prop_oneof![sum, test, chain], -3..4i64, select(&[0.0, 0.1, 0.2, 2.0, -1e-300][..]));
        let config =
            Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let taken = std::cell::Cell::new(0);
        let agree = |(text, n, t): (String, i64, f64)| {
            let expression = Expression::new(&[], &text, &schema(false)).unwrap();
            let record =
                Record::new("".into(), Time(0), vec![Value::Integer(n), Value::Number(t), Value::Null, Value::Null]);
            taken.update(|count| {
                count + usize::from(expression.short_cut.as_ref().unwrap().on(&record.values).is_some())
            });
            let [ours, theirs] = [Expression::on, Expression::evaluate]
                .map(|way| way(&expression, &record, &mut Further::default())?.json());
            prop_assert_eq!(ours, theirs);
            Ok(())
        };
        TestRunner::new(config).run(&cases, agree).unwrap();
        assert!(taken.get() > 1000);
    }

    #[test]
    fn a_slip_in_a_known_name_is_refused_though_messages_have_further_fields() {
        let known = ["celsius", "accel_x", "level1", "room"].map(|name| (name, Type::Number));
        let schema = Schema::new(known.into_iter().chain([("", Type::Message(Encoding::Json))]));
        let is_refused = |name: &str| Expression::new(&[], &format!("{name} > 1"), &schema).is_err();
        assert_eq!(["celsus", "Celsius", "celsuis", "celssius"].map(is_refused), [true; 4]);
        assert_eq!(["celsius", "record.celsus", "accel_y", "level12", "rooms", "wind"].map(is_refused), [false; 6]);
    }

    #[test]
    fn a_wrong_expression_is_refused_with_its_place() {
        for (text, message, place) in [
            ("n / 2 + tt", "there is no field `tt`", 8),
            ("t / 2 > 1 && room > 5", "this compares a text with a number", 18),
            ("if n > 0 { 1 } else { room * 2 }", "`*` does not take text and integer", 27),
            ("sqroot(t)", "there is no function `sqroot`; did you mean `sqrt`?", 0),
            ("t > 1 and n > 1", "write `&&` for and, `||` for or, and `!` for not", 6),
            ("n = 1", "write `==` to compare", 2),
            ("t && true", "a flag is needed here, and this is number", 0),
        ] {
            let fault = Expression::new(&[], text, &schema(false)).err().unwrap();
            assert_eq!((fault.message.as_str(), fault.offset()), (message, Some(place)), "{text}");
        }
        for text in ["(t", "", "print(t)", "loop {}", &"(".repeat(4000), &"-".repeat(4000)] {
            assert!(Expression::new(&[], text, &schema(false)).is_err(), "{text}");
        }
    }
}
