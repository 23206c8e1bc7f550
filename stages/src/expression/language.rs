//! The expression language: Rhai's expressions, with a few functions for sensor data.

use std::sync::LazyLock;

use flow::Time;
use jiff::ZonedDateTime;
use rhai::{AST, Engine, EvalAltResult, OptimizationLevel, Position, Token};

/// Put before each `/`, so that `7 / 2` is 3.5 even if a sensor happened to send whole numbers.
const FRACTIONAL: &str = "*1.0";

pub(super) static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut engine = Engine::new();
    // The optimiser would move what error messages point at.
    engine.set_optimization_level(OptimizationLevel::None).set_max_expr_depths(200);
    for word in ["eval", "print", "debug", "sleep", "exit"] {
        engine.disable_symbol(word);
    }
    let roots = [("sqrt", f64::sqrt as fn(f64) -> f64), ("exp", f64::exp), ("ln", f64::ln), ("log", f64::log10)];
    let angles = [("sin", f64::sin as fn(f64) -> f64), ("cos", f64::cos), ("tan", f64::tan)];
    for (name, function) in roots.into_iter().chain(angles) {
        engine.register_fn(name, move |whole: i64| function(whole as f64));
    }
    for (name, function) in [("round", f64::round as fn(f64) -> f64), ("floor", f64::floor), ("ceiling", f64::ceil)] {
        engine.register_fn(name, |whole: i64| whole).register_fn(name, move |number: f64| whole(function(number)));
    }
    let round = |number: f64, digits: i64| {
        let scale = 10f64.powi(digits.clamp(-15, 15) as i32);
        (number * scale).round() / scale
    };
    engine.register_fn("round", round).register_fn("round", move |whole: i64, digits| round(whole as f64, digits));
    engine.register_fn("iso", |seconds: f64| moment(seconds).to_string());
    engine.register_fn("iso", |seconds: i64| moment(seconds as f64).to_string());
    let weekday = |local: &ZonedDateTime| local.weekday().to_monday_one_offset();
    for (name, part) in [("hour", ZonedDateTime::hour as fn(&ZonedDateTime) -> i8), ("weekday", weekday)] {
        let local = move |seconds: f64, zone: &str| -> Result<i64, Box<EvalAltResult>> {
            Ok(part(&moment(seconds).timestamp().in_tz(zone).map_err(|cause| cause.to_string())?).into())
        };
        engine.register_fn(name, local).register_fn(name, move |seconds: i64, zone: &str| local(seconds as f64, zone));
    }
    engine
});

fn whole(number: f64) -> Result<i64, Box<EvalAltResult>> {
    if number.abs() < 2f64.powi(63) { Ok(number as i64) } else { Err(format!("{number} is too large to round").into()) }
}

fn moment(seconds: f64) -> Time {
    Time((seconds * 1e6).round() as i64)
}

pub(super) fn functions() -> Vec<String> {
    let mut names = ENGINE.collect_fn_metadata(None, |function| Some(function.metadata.name.to_string()), true);
    names.push("type_of".into());
    names
}

/// An expression as it is compiled.
pub(super) struct Source {
    text: String,
    /// Where something was put in.
    insertions: Vec<usize>,
    /// Whether it says itself what becomes of a missing value.
    pub handles_null: bool,
}

fn offset(text: &str, position: Position) -> usize {
    let line: usize = text.split_inclusive('\n').take(position.line().unwrap_or(1) - 1).map(str::len).sum();
    text[line..].char_indices().nth(position.position().unwrap_or(1) - 1).map_or(text.len(), |(at, _)| line + at)
}

/// Lets a text stand in single quotes, as it must inside a TOML string with double ones. Rhai has characters there.
fn with_double_quotes(written: &str) -> String {
    let mut text = written.to_owned();
    loop {
        let is_quoted = |at: &usize| text[*at..].starts_with('\'');
        let tokens = [text.as_str()];
        let starts = ENGINE.lex(&tokens).0.take_while(|(token, _)| *token != Token::EOF).take(text.len());
        let open = starts.map(|(_, position)| offset(&text, position)).find(is_quoted);
        let close =
            open.and_then(|open| text[open + 1..].find(['\'', '"']).map(|length| open + 1 + length)).filter(is_quoted);
        let Some(both) = open.zip(close) else { return text };
        [both.0, both.1].into_iter().for_each(|at| text.replace_range(at..=at, "\""));
    }
}

impl Source {
    /// An error comes with its place.
    pub fn new(written: &str) -> Result<Self, (String, usize)> {
        let written = &*with_double_quotes(written);
        let (mut source, texts) =
            (Self { text: written.into(), insertions: Vec::new(), handles_null: false }, [written]);
        for (token, position) in ENGINE.lex(&texts).0 {
            let at = || offset(written, position);
            match token {
                Token::EOF | Token::LexError(_) => break,
                Token::InterpolatedString(_) => return Err(("join texts with `+`".into(), at())),
                Token::Equals => return Err(("write `==` to compare".into(), at())),
                Token::Divide => {
                    let at = at() + source.insertions.len() * FRACTIONAL.len();
                    source.text.insert_str(at, FRACTIONAL);
                    source.insertions.push(at);
                }
                Token::Identifier(word) if ["and", "or", "not"].contains(&word.as_str()) => {
                    return Err(("write `&&` for and, `||` for or, and `!` for not".into(), at()));
                }
                Token::Reserved(word) if word.as_str() == "null" => {
                    let at = at() + source.insertions.len() * FRACTIONAL.len();
                    source.text.replace_range(at..at + 4, "()  ");
                    source.handles_null = true;
                }
                Token::DoubleQuestion | Token::Or | Token::If | Token::Switch | Token::Unit => {
                    source.handles_null = true
                }
                _ => {}
            }
        }
        Ok(source)
    }

    pub fn compile(&self) -> Result<AST, (String, usize)> {
        ENGINE.compile_expression(&self.text).map_err(|error| (error.0.to_string(), self.place(error.1)))
    }

    /// The byte of the expression as it was written.
    pub fn place(&self, position: Position) -> usize {
        let at = offset(&self.text, position);
        at - self.insertions.iter().map(|start| at.saturating_sub(*start).min(FRACTIONAL.len())).sum::<usize>()
    }
}

/// An error in the words of the pipeline's types, without its place.
pub(super) fn explain(mut error: EvalAltResult) -> String {
    error.clear_position();
    let plain = |text: &str| {
        let names =
            [("&str | ImmutableString | String", "text"), ("string", "text"), ("i64", "integer"), ("f64", "number")];
        let names = names.into_iter().chain([("bool", "flag"), ("()", "null"), ("array", "list"), ("map", "object")]);
        names.fold(text.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours))
    };
    match error {
        EvalAltResult::ErrorFunctionNotFound(call, _) => {
            let (name, types) = call.split_once(" (").unwrap_or((&call, ")"));
            format!("`{name}` does not take {}", plain(types.strip_suffix(')').unwrap_or(types)).replace(", ", " and "))
        }
        EvalAltResult::ErrorMismatchDataType(wanted, found, _) => {
            format!("a {} is needed here, and this is {}", plain(&wanted), plain(&found))
        }
        EvalAltResult::ErrorRuntime(reason, _) => reason.to_string(),
        other => other.to_string(),
    }
}
