//! Reads a closure as a list of terms, and refuses what a formula cannot hold.

use super::table::{self, Function};
use super::{Result, refuse};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprClosure, ExprMethodCall, Ident, Lit, Local, Pat, Stmt, UnOp};

/// The most arguments and results, since a set of them is the bits of a `u64`.
const MOST: usize = u64::BITS as usize;

pub enum Kind {
    Argument(usize),
    /// The number of that place among those that the formula takes from around it.
    Captured(usize),
    Integer(i64),
    Float(f64),
    /// A function of earlier terms.
    Call(&'static Function, Vec<usize>),
}

/// A value, and three sets of arguments.
pub struct Term {
    pub kind: Kind,
    pub is_bool: bool,
    /// Those that it depends on, which give its shape.
    pub uses: u64,
    /// Those that give its dtype.
    pub sources: u64,
    /// Those that its gradient reaches.
    pub flows: u64,
}

#[derive(Default)]
pub struct Formula {
    /// The arguments come first.
    pub terms: Vec<Term>,
    pub arguments: usize,
    pub results: Vec<usize>,
    pub is_tuple: bool,
    /// The arguments that must be bools.
    pub conditions: u64,
    pub captured: usize,
    /// Ordinary Rust, which stores each captured number in [`numbers`].
    pub setup: TokenStream,
    /// The names in scope. One without a term is a variable of `setup`.
    scope: Vec<(Ident, Option<usize>)>,
}

/// The array of the captured numbers, which the user's code cannot name.
pub fn numbers() -> Ident {
    Ident::new("numbers", Span::mixed_site())
}

fn name_of(pattern: &Pat) -> Result<&Ident> {
    match pattern {
        Pat::Ident(name) if name.mutability.is_none() && name.subpat.is_none() => Ok(&name.ident),
        _ => refuse(pattern, "a formula binds plain names, without a type or `mut`"),
    }
}

/// `expr` without its brackets, and the references that the same formula on tensors needs.
fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        Expr::Reference(inner) if inner.mutability.is_none() => bare(&inner.expr),
        Expr::Block(inner) => match &inner.block.stmts[..] {
            [Stmt::Expr(only, None)] => bare(only),
            _ => expr,
        },
        _ => expr,
    }
}

/// A number that is written out. One with a suffix is left to Rust, which rounds it to that type.
fn literal(expr: &Expr) -> Option<Kind> {
    match bare(expr) {
        Expr::Lit(literal) if literal.lit.suffix().is_empty() => match &literal.lit {
            Lit::Int(x) => x.base10_parse().ok().map(Kind::Integer),
            Lit::Float(x) => x.base10_parse().ok().filter(|x: &f64| x.is_finite()).map(Kind::Float),
            _ => None,
        },
        Expr::Unary(negated) if matches!(negated.op, UnOp::Neg(_)) => match literal(&negated.expr)?
        {
            Kind::Integer(x) => Some(Kind::Integer(-x)),
            Kind::Float(x) => Some(Kind::Float(-x)),
            _ => None,
        },
        _ => None,
    }
}

impl Formula {
    pub fn parse(closure: &ExprClosure) -> Result<Self> {
        let mut formula = Self { arguments: closure.inputs.len(), ..Self::default() };
        if !(1..=MOST).contains(&formula.arguments) {
            return refuse(closure, format!("a formula takes 1 to {MOST} arguments"));
        }
        for (place, pattern) in closure.inputs.iter().enumerate() {
            let name = name_of(pattern)?;
            if formula.lookup(name).is_some() {
                return refuse(name, format!("`{name}` names two arguments"));
            }
            let term = formula.leaf(Kind::Argument(place), 1 << place);
            formula.scope.push((name.clone(), Some(term)));
        }
        formula.tail(&closure.body)?;
        Ok(formula)
    }

    /// Reads the expression that gives the results.
    fn tail(&mut self, expr: &Expr) -> Result<()> {
        match bare(expr) {
            Expr::Block(block) => return self.block(&block.block, Self::tail),
            Expr::Tuple(tuple) if !(1..=MOST).contains(&tuple.elems.len()) => {
                return refuse(tuple, format!("a formula gives 1 to {MOST} results"));
            }
            Expr::Tuple(tuple) => {
                self.is_tuple = true;
                self.results = tuple.elems.iter().map(|x| self.term(x)).collect::<Result<_>>()?;
            }
            _ => self.results = vec![self.term(expr)?],
        }
        Ok(())
    }

    fn block<T>(
        &mut self,
        block: &syn::Block,
        last: fn(&mut Self, &Expr) -> Result<T>,
    ) -> Result<T> {
        let Some((Stmt::Expr(value, None), lets)) = block.stmts.split_last() else {
            return refuse(block, "a block in a formula ends with its value");
        };
        let outer_setup = std::mem::take(&mut self.setup);
        let outer_names = self.scope.len();
        for statement in lets {
            match statement {
                Stmt::Local(local) => self.bind(local)?,
                _ => return refuse(statement, "the only statement in a formula is `let`"),
            }
        }
        let value = last(self, value)?;
        self.scope.truncate(outer_names);
        let setup = &self.setup;
        self.setup = quote!(#outer_setup { #setup });
        Ok(value)
    }

    fn bind(&mut self, local: &Local) -> Result<()> {
        let Some(init) = local.init.as_ref().filter(|init| init.diverge.is_none()) else {
            return refuse(local, "a `let` in a formula is `let name = value;`");
        };
        if self.names_a_term(init.expr.to_token_stream()) {
            let term = self.term(&init.expr)?;
            self.scope.push((name_of(&local.pat)?.clone(), Some(term)));
        } else {
            let pattern = if let Pat::Type(typed) = &local.pat { &typed.pat } else { &local.pat };
            self.scope.push((name_of(pattern)?.clone(), None));
            local.to_tokens(&mut self.setup);
        }
        Ok(())
    }

    fn lookup(&self, name: &Ident) -> Option<usize> {
        self.scope.iter().rfind(|(bound, _)| bound == name)?.1
    }

    /// Whether a term is named, other than as a field, a method or the end of a path.
    fn names_a_term(&self, tokens: TokenStream) -> bool {
        let mut before = String::new();
        tokens.into_iter().any(|token| {
            let is_member = before == "." || before == "::";
            match &token {
                TokenTree::Punct(punct) => before.push(punct.as_char()),
                _ => before.clear(),
            }
            match token {
                TokenTree::Ident(name) => !is_member && self.lookup(&name).is_some(),
                TokenTree::Group(group) => self.names_a_term(group.stream()),
                _ => false,
            }
        })
    }

    fn term(&mut self, expr: &Expr) -> Result<usize> {
        let expr = bare(expr);
        if let Some(number) = literal(expr) {
            return Ok(self.leaf(number, 0));
        }
        if !self.names_a_term(expr.to_token_stream()) {
            return Ok(self.capture(quote_spanned!(expr.span()=> number(#expr))));
        }
        match expr {
            Expr::Path(path) => match path.path.get_ident().and_then(|name| self.lookup(name)) {
                Some(term) => Ok(term),
                None => refuse(path, "an argument of a formula cannot start a path"),
            },
            Expr::Binary(binary) => match table::binary(&binary.op).and_then(table::public) {
                Some(function) => self.call(function, &[&binary.left, &binary.right]),
                None => refuse(binary.op, "a formula does not have this operator"),
            },
            Expr::Unary(unary) => match table::unary(&unary.op).and_then(table::public) {
                Some(function) => self.call(function, &[&unary.expr]),
                None => refuse(unary.op, "a formula does not have this operator"),
            },
            Expr::MethodCall(call) => self.method(call),
            Expr::Block(block) => self.block(&block.block, Self::term),
            Expr::If(choice) => {
                let Some((_, otherwise)) = &choice.else_branch else {
                    return refuse(choice, "an `if` in a formula needs an `else`");
                };
                let holds = self.condition(&choice.cond)?;
                let yes = self.block(&choice.then_branch, Self::term)?;
                let no = self.term(otherwise)?;
                Ok(self.push_call(known("where_cond"), vec![holds, yes, no]))
            }
            Expr::Call(call) => refuse(
                &call.func,
                "a formula cannot call a function on its arguments, only methods",
            ),
            Expr::Tuple(_) => refuse(expr, "only the results of a formula can be a tuple"),
            _ => refuse(expr, "a formula holds operators, methods, `let` and `if`, but not this"),
        }
    }

    fn method(&mut self, call: &ExprMethodCall) -> Result<usize> {
        let name = call.method.to_string();
        let operands = Vec::from_iter([&*call.receiver].into_iter().chain(&call.args));
        let function = match (name.as_str(), &operands[..]) {
            ("clone", [x]) => return self.term(x),
            ("gelu_with", [x, form]) => {
                let form = if let Expr::Path(form) = bare(form) {
                    form.path.segments.last()
                } else {
                    None
                };
                return match form {
                    Some(form) if form.ident == "Tanh" => self.call(&table::GELU_TANH[0], &[x]),
                    Some(form) if form.ident == "None" => self.call(known("gelu"), &[x]),
                    _ => refuse(&call.args, "write out the variant, as `GeluApproximation::Tanh`"),
                };
            }
            _ => table::public(&name),
        };
        let Some(function) = function else {
            let hint = match table::spelling(&name) {
                Some(own) => format!("write `{own}`"),
                None => "apply it to the tensors, before or after the formula".into(),
            };
            return refuse(&call.method, format!("`{name}` cannot be fused; {hint}"));
        };
        if operands.len() != function.parameters.len() {
            let own = function.parameters[1..].join(", ");
            return refuse(&call.method, format!("this method is called as `{name}({own})`"));
        }
        self.call(function, &operands)
    }

    fn call(&mut self, function: &'static Function, operands: &[&Expr]) -> Result<usize> {
        let mut terms = Vec::new();
        for (place, &operand) in operands.iter().enumerate() {
            let term = if function.takes_bool(place) {
                self.condition(operand)
            } else {
                self.term(operand)
            }?;
            if function.takes_setting(place) && self.terms[term].uses != 0 {
                let message = "this setting can be a captured number, but not an argument";
                return refuse(operand, message);
            }
            terms.push(term);
        }
        let are_bools = terms.iter().all(|&term| self.terms[term].is_bool);
        let function = match function.name {
            "add" if are_bools => known("logical_or"),
            "mul" if are_bools => known("logical_and"),
            "sub" | "neg" if terms.iter().any(|&term| self.terms[term].is_bool) => {
                let bool = operands.iter().zip(&terms).find(|(_, term)| self.terms[**term].is_bool);
                return refuse(bool.map(|(at, _)| at), "bools have no negative; use `!` or `if`");
            }
            _ => function,
        };
        Ok(self.push_call(function, terms))
    }

    fn condition(&mut self, expr: &Expr) -> Result<usize> {
        let expr = bare(expr);
        if !self.names_a_term(expr.to_token_stream()) {
            return Ok(self.capture(quote_spanned!(expr.span()=> truth(#expr))));
        }
        let term = self.term(expr)?;
        match self.terms[term].kind {
            Kind::Argument(place) => self.conditions |= 1 << place,
            _ if self.terms[term].is_bool => {}
            _ => return refuse(expr, "this must be a bool; compare it with something"),
        }
        Ok(term)
    }

    /// The number that `call` of a function of the run time gives.
    fn capture(&mut self, call: TokenStream) -> usize {
        let numbers = numbers();
        let place = self.captured;
        self.setup.extend(quote!(#numbers[#place] = ::railgrad::fused::__private::#call;));
        self.captured += 1;
        self.leaf(Kind::Captured(place), 0)
    }

    fn leaf(&mut self, kind: Kind, bit: u64) -> usize {
        self.terms.push(Term { kind, is_bool: false, uses: bit, sources: bit, flows: bit });
        self.terms.len() - 1
    }

    fn push_call(&mut self, function: &'static Function, operands: Vec<usize>) -> usize {
        let all = || operands.iter().map(|&term| &self.terms[term]);
        let values = || all().enumerate().filter(|x| !function.takes_bool(x.0)).map(|x| x.1);
        let is_bool = function.is_predicate()
            || function.name == "where_cond" && values().all(|term| term.is_bool);
        let uses = all().fold(0, |set, term| set | term.uses);
        let sources = if is_bool { 0 } else { values().fold(0, |set, term| set | term.sources) };
        let is_flat = function.rules.is_empty();
        let flows = if is_flat { 0 } else { values().fold(0, |set, term| set | term.flows) };
        self.terms.push(Term {
            kind: Kind::Call(function, operands),
            is_bool,
            uses,
            sources,
            flows,
        });
        self.terms.len() - 1
    }
}

fn known(name: &str) -> &'static Function {
    table::public(name).expect("the table has it")
}
