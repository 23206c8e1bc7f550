//! Finds an expression's faults and its type before anything runs, by trying each part on sample values.

use flow::Type;
use flow::plan::suggest;
use rhai::{AST, ASTNode, Dynamic, EvalAltResult, Expr, FnCallExpr, Position, Scope, Stmt};

use super::language::{ENGINE, explain, functions};

const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];
const ARITHMETIC: [&str; 5] = ["-", "*", "/", "%", "**"];

/// Every part of an expression, outer ones first. Statements are the whole, and the branches of `if` and `switch`.
pub(super) fn parts(ast: &AST) -> Vec<(Expr, bool)> {
    let mut parts = Vec::new();
    ast.walk(&mut |path| {
        parts.extend(match path.last() {
            Some(ASTNode::Expr(expr)) => Some((
                (*expr).clone(),
                matches!(path, [.., ASTNode::Stmt(Stmt::Expr(_)) | ASTNode::Expr(Expr::Coalesce(..)), _]),
            )),
            Some(ASTNode::Stmt(Stmt::FnCall(call, position))) => Some((Expr::FnCall(call.clone(), *position), true)),
            _ => None,
        });
        true
    });
    parts
}

pub(super) fn variable(expr: &Expr) -> Option<&str> {
    if let Expr::Variable(named, ..) = expr { Some(&named.1) } else { None }
}

fn alone(expr: &Expr) -> AST {
    AST::new([Stmt::Expr(expr.clone().into())])
}

/// A value for each variable whose type is known.
#[derive(Default)]
pub(super) struct Samples(Scope<'static>);

impl Samples {
    pub fn add(&mut self, name: &str, holds: Type) {
        let sample = match holds {
            Type::Flag => Dynamic::TRUE,
            Type::Integer => Dynamic::ONE,
            Type::Number => 1.5.into(),
            Type::Text => "1".into(),
            _ => return,
        };
        self.0.push_dynamic(name, sample);
    }

    /// `None` if the part depends on a field of unknown type, or fails only for these values.
    fn probe(&self, ast: &AST) -> Result<Option<Dynamic>, (String, Position)> {
        use EvalAltResult::{ErrorDotExpr, ErrorFunctionNotFound, ErrorIndexingType, ErrorMismatchDataType};
        if !parts(ast).iter().filter_map(|(part, _)| variable(part)).all(|name| self.0.contains(name)) {
            return Ok(None);
        }
        match ENGINE.eval_ast_with_scope(&mut self.0.clone(), ast).map_err(|error| *error) {
            Err(
                error @ (ErrorFunctionNotFound(..)
                | ErrorMismatchDataType(..)
                | ErrorIndexingType(..)
                | ErrorDotExpr(..)),
            ) => {
                let position = error.position();
                Err((explain(error), position))
            }
            other => Ok(other.ok()),
        }
    }

    fn holds(&self, expr: &Expr) -> Option<Type> {
        self.probe(&alone(expr)).ok()?.as_ref().and_then(type_of)
    }

    /// Whether a field of unknown type is used as a number. Rhai would find a text to be neither less nor greater.
    pub fn is_numeric(&self, ast: &AST, name: &str) -> bool {
        let is_number = |other: &Expr| matches!(self.holds(other), Some(Type::Number | Type::Integer));
        let uses = |call: &FnCallExpr| match &call.args[..] {
            _ if ARITHMETIC.contains(&call.name.as_str()) => call.args.iter().any(|own| variable(own) == Some(name)),
            [left, right] if COMPARISONS.contains(&call.name.as_str()) || call.name == "+" => {
                (variable(left) == Some(name) && is_number(right)) || (variable(right) == Some(name) && is_number(left))
            }
            _ => false,
        };
        parts(ast).iter().any(|(part, _)| matches!(part, Expr::FnCall(call, _) if uses(call)))
    }

    fn check_call(&self, call: &FnCallExpr) -> Result<(), String> {
        let kind = |own| self.holds(own).map(|holds| if holds == Type::Integer { Type::Number } else { holds });
        if let ([left, right], true) = (&call.args[..], COMPARISONS.contains(&call.name.as_str()))
            && let (Some(left), Some(right)) = (kind(left), kind(right))
            && left != right
        {
            return Err(format!("this compares a {left} with a {right}"));
        }
        let is_named = call.name.starts_with(char::is_alphabetic);
        match is_named.then(functions).filter(|known| !known.iter().any(|name| *name == call.name.as_str())) {
            None => Ok(()),
            Some(known) => {
                let hint = Some(suggest(&call.name, &known)).filter(|hint| hint.starts_with("did"));
                Err(format!(
                    "there is no function `{}`{}",
                    call.name,
                    hint.map_or(String::new(), |hint| format!("; {hint}"))
                ))
            }
        }
    }

    /// The type of the result, if it can be known.
    pub fn check(&self, ast: &AST) -> Result<Option<Type>, (String, Position)> {
        let parts = parts(ast);
        for (part, _) in parts.iter().rev() {
            if let Expr::FnCall(call, position) | Expr::MethodCall(call, position) = part {
                self.check_call(call).map_err(|reason| (reason, *position))?;
            }
            // The right side of a dot means nothing alone.
            let has_receiver = |expr: &Expr| matches!(expr, Expr::MethodCall(..) | Expr::Property(..));
            match part {
                Expr::Dot(sides, ..) | Expr::Index(sides, ..) if has_receiver(&sides.lhs) => {}
                Expr::Index(sides, ..) if variable(&sides.lhs).is_none() => {}
                _ if has_receiver(part) => {}
                _ => _ = self.probe(&alone(part))?,
            }
        }
        let Some(whole) = self.probe(ast)? else { return Ok(None) };
        // The samples took one branch, and another may give a fraction, or the only value that is not null.
        let branches: Vec<_> =
            parts.iter().filter(|(_, is_result)| *is_result).filter_map(|(part, _)| self.holds(part)).collect();
        Ok(match type_of(&whole).or(branches.first().copied()) {
            Some(Type::Integer) if branches.contains(&Type::Number) => Some(Type::Number),
            other => other,
        })
    }
}

fn type_of(value: &Dynamic) -> Option<Type> {
    let plain = [(value.is_bool(), Type::Flag), (value.is_int(), Type::Integer), (value.is_float(), Type::Number)];
    let others = [(value.is_string() || value.is_char(), Type::Text), (!value.is_unit(), Type::Json)];
    plain.into_iter().chain(others).find_map(|(is, holds)| is.then_some(holds))
}
