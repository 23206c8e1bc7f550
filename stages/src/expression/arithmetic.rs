//! A short cut for expressions that only calculate and compare with known numbers and flags, which most do. Whatever is
//! out of the ordinary, such as a null or an overflow, it leaves to Rhai.

use std::cmp::Ordering;

use flow::{Schema, Value};
use rhai::{AST, Dynamic, Expr, FnCallExpr, Stmt};

use super::check::variable;

#[derive(Clone, Copy)]
pub(super) enum Plain {
    Flag(bool),
    Integer(i64),
    Number(f64),
}

#[derive(Clone, Copy)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    /// Whether it holds if the left is less, equal and greater.
    Compare([bool; 3]),
}

pub(super) enum Term {
    Constant(Plain),
    Cell(usize),
    Apply(Operator, Box<[Term; 2]>),
    /// `&&` or `||`, with the value that decides it.
    Chain(bool, Vec<Term>),
}

impl From<Plain> for Dynamic {
    fn from(plain: Plain) -> Self {
        match plain {
            Plain::Flag(flag) => flag.into(),
            Plain::Integer(integer) => integer.into(),
            Plain::Number(number) => number.into(),
        }
    }
}

impl Operator {
    fn apply(self, left: Plain, right: Plain) -> Option<Plain> {
        use Plain::{Flag, Integer, Number};
        let holds = |outcomes: [bool; 3], order: Ordering| Flag(outcomes[(order as i8 + 1) as usize]);
        let (left, right) = match (left, right) {
            (Integer(left), Integer(right)) => {
                return match self {
                    Self::Add => left.checked_add(right).map(Integer),
                    Self::Subtract => left.checked_sub(right).map(Integer),
                    Self::Multiply => left.checked_mul(right).map(Integer),
                    Self::Divide => None,
                    Self::Remainder => left.checked_rem(right).map(Integer),
                    Self::Compare(outcomes) => Some(holds(outcomes, left.cmp(&right))),
                };
            }
            (Number(left), Number(right)) => (left, right),
            (Number(left), Integer(right)) => (left, right as f64),
            (Integer(left), Number(right)) => (left as f64, right),
            _ => return None,
        };
        let number = match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
            // Rhai takes numbers that differ only by rounding as equal.
            Self::Compare(_) if left != right && (left - right).abs() <= 1e-12 * (1.0 + left.abs()) => return None,
            Self::Compare(outcomes) => return left.partial_cmp(&right).map(|order| holds(outcomes, order)),
        };
        number.is_finite().then_some(Number(number))
    }
}

impl Term {
    pub fn of(ast: &AST, schema: &Schema) -> Option<Self> {
        match ast.statements() {
            [Stmt::Expr(whole)] => Self::of_part(whole, schema),
            [Stmt::FnCall(call, _)] => Self::of_call(call, schema),
            _ => None,
        }
    }

    fn of_part(part: &Expr, schema: &Schema) -> Option<Self> {
        let all = |parts: &[Expr]| parts.iter().map(|part| Self::of_part(part, schema)).collect::<Option<_>>();
        Some(match part {
            Expr::IntegerConstant(integer, _) => Self::Constant(Plain::Integer(*integer)),
            Expr::FloatConstant(number, _) => Self::Constant(Plain::Number(**number)),
            Expr::And(parts, _) => Self::Chain(false, all(parts)?),
            Expr::Or(parts, _) => Self::Chain(true, all(parts)?),
            Expr::FnCall(call, _) => Self::of_call(call, schema)?,
            _ => Self::Cell(schema.position(variable(part)?)?),
        })
    }

    fn of_call(call: &FnCallExpr, schema: &Schema) -> Option<Self> {
        let [left, right] = &call.args[..] else { return None };
        let operator = match call.name.as_str() {
            "+" => Operator::Add,
            "-" => Operator::Subtract,
            "*" => Operator::Multiply,
            "/" => Operator::Divide,
            "%" => Operator::Remainder,
            "!=" => Operator::Compare([true, false, true]),
            sign @ ("==" | "<" | "<=" | ">" | ">=") => Operator::Compare(['<', '=', '>'].map(|own| sign.contains(own))),
            _ => return None,
        };
        Some(Self::Apply(operator, [Self::of_part(left, schema)?, Self::of_part(right, schema)?].into()))
    }

    #[inline]
    pub fn on(&self, values: &[Value]) -> Option<Plain> {
        match self {
            Self::Constant(constant) => Some(*constant),
            Self::Cell(at) => match values[*at] {
                Value::Flag(flag) => Some(Plain::Flag(flag)),
                Value::Integer(integer) => Some(Plain::Integer(integer)),
                Value::Number(number) if number.is_finite() => Some(Plain::Number(number)),
                _ => None,
            },
            _ => self.work_out(values),
        }
    }

    fn work_out(&self, values: &[Value]) -> Option<Plain> {
        match self {
            Self::Apply(operator, sides) => operator.apply(sides[0].on(values)?, sides[1].on(values)?),
            // All parts are worked out, since a null in any of them can matter.
            Self::Chain(decisive, parts) => {
                let decide = |is_decided, part: &Self| {
                    if let Plain::Flag(flag) = part.on(values)? { Some(is_decided || flag == *decisive) } else { None }
                };
                parts.iter().try_fold(false, decide).map(|is_decided| Plain::Flag(is_decided == *decisive))
            }
            _ => self.on(values),
        }
    }
}
