//! A formula and its gradient in the kernels' own functions, with each value computed once.

use super::parse::{Formula, Kind};
use super::table::{self, Function};
use std::collections::HashMap;
use syn::{Expr, Lit, Stmt};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Node {
    Input(usize),
    /// The bits of an `f64`.
    Constant(u64),
    /// A function of earlier nodes.
    Step(String, Vec<usize>),
}

#[derive(Clone, Copy)]
struct Value {
    node: usize,
    /// The node that says whether it is a plain number, which some ops treat unlike a tensor.
    is_number: usize,
}

/// Where the inputs of the backward program start that the forward one lacks. Both first take the
/// arguments, the captured numbers, and whether each argument is a plain number.
#[derive(Clone, Copy)]
pub struct Inputs {
    /// The gradient of each result.
    pub seeds: usize,
    /// Whether each result has one.
    pub are_seeded: usize,
    pub end: usize,
}

pub struct Graph {
    pub nodes: Vec<Node>,
    pub inputs: Inputs,
    places: HashMap<Node, usize>,
    /// That of each term.
    values: Vec<Value>,
}

impl Graph {
    pub fn new(formula: &Formula) -> Self {
        let captured = formula.arguments;
        let are_numbers = captured + formula.captured;
        let seeds = are_numbers + formula.arguments;
        let are_seeded = seeds + formula.results.len();
        let end = are_seeded + formula.results.len();
        let inputs = Inputs { seeds, are_seeded, end };
        let mut graph =
            Self { nodes: Vec::new(), inputs, places: HashMap::new(), values: Vec::new() };
        for term in &formula.terms {
            let value = match term.kind {
                Kind::Argument(place) => Value {
                    node: graph.add(Node::Input(place)),
                    is_number: graph.add(Node::Input(are_numbers + place)),
                },
                Kind::Captured(place) => Value {
                    node: graph.add(Node::Input(captured + place)),
                    is_number: graph.constant(1.0),
                },
                Kind::Integer(x) => graph.number(x as f64),
                Kind::Float(x) => graph.number(x),
                Kind::Call(function, ref operands) => {
                    let operands = Vec::from_iter(operands.iter().map(|&term| graph.values[term]));
                    graph.call(function.name, &operands)
                }
            };
            graph.values.push(value);
        }
        graph
    }

    pub fn node_of(&self, term: usize) -> usize {
        self.values[term].node
    }

    pub fn find(&self, node: &Node) -> Option<usize> {
        self.places.get(node).copied()
    }

    /// The node of each argument's gradient, by reverse mode.
    pub fn gradients(&mut self, formula: &Formula) -> Vec<Option<usize>> {
        let terms = &formula.terms;
        // For each term, the results whose gradients reach it, and its share of each user's gradient.
        let mut reached = vec![0u64; terms.len()];
        let mut shares = vec![Vec::new(); terms.len()];
        for (result, &term) in formula.results.iter().enumerate() {
            reached[term] |= 1 << result;
            // A missing seed is 0, which needs no guard.
            shares[term].push((self.add(Node::Input(self.inputs.seeds + result)), None));
        }
        let mut totals = vec![None; terms.len()];
        for (place, term) in terms.iter().enumerate().rev().filter(|(_, term)| term.flows != 0) {
            for (share, from) in std::mem::take(&mut shares[place]) {
                let share = match from {
                    Some(results) if results != reached[place] => self.if_seeded(results, share),
                    _ => share,
                };
                let sum = totals[place].map(|total| self.step("add", vec![total, share]));
                totals[place] = Some(sum.unwrap_or(share));
            }
            let (Kind::Call(function, operands), Some(grad)) = (&term.kind, totals[place]) else {
                continue;
            };
            let values = Vec::from_iter(operands.iter().map(|&term| self.values[term]));
            let mut scope = bound(function, &values);
            scope.push(("g", Value { node: grad, is_number: self.constant(0.0) }));
            scope.push(("y", self.values[place]));
            for (nth, (rule, &operand)) in function.rules.iter().zip(operands).enumerate() {
                if terms[operand].flows != 0 && !function.takes_bool(nth) {
                    reached[operand] |= reached[place];
                    shares[operand].push((self.evaluate(rule, &scope).node, Some(reached[place])));
                }
            }
        }
        totals.truncate(formula.arguments);
        totals
    }

    /// `share`, unless none of those `results` has a gradient. Their part of the formula is then not
    /// differentiated on tensors, while here a zero times its infinite slope would be NaN.
    fn if_seeded(&mut self, results: u64, share: usize) -> usize {
        let zero = self.constant(0.0);
        let mut is_seeded = zero;
        for result in (0..u64::BITS as usize).filter(|result| results >> result & 1 == 1) {
            let own = self.add(Node::Input(self.inputs.are_seeded + result));
            is_seeded = self.step("logical_or", vec![is_seeded, own]);
        }
        self.step("where_cond", vec![is_seeded, share, zero])
    }

    fn add(&mut self, node: Node) -> usize {
        *self.places.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    fn constant(&mut self, x: f64) -> usize {
        self.add(Node::Constant(x.to_bits()))
    }

    fn number(&mut self, x: f64) -> Value {
        Value { node: self.constant(x), is_number: self.constant(1.0) }
    }

    /// One of the kernels' functions. Choices that constants settle are made here.
    pub fn step(&mut self, name: &str, operands: Vec<usize>) -> usize {
        let known = Vec::from_iter(operands.iter().map(|&node| match self.nodes[node] {
            Node::Constant(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }));
        match (name, &known[..]) {
            ("neg", &[Some(x)]) => self.constant(-x),
            ("sub", &[Some(a), Some(b)]) => self.constant(a - b),
            ("eq", &[Some(a), Some(b)]) => self.constant((a == b).into()),
            ("where_cond", &[Some(holds), ..]) => operands[if holds == 0.0 { 2 } else { 1 }],
            ("logical_and", [Some(0.0), _] | [_, Some(0.0)]) => self.constant(0.0),
            ("logical_and", [Some(_), _]) | ("logical_or", [Some(0.0), _]) => operands[1],
            ("logical_and", [_, Some(_)]) => operands[0],
            _ => self.add(Node::Step(name.into(), operands)),
        }
    }

    fn call(&mut self, name: &str, operands: &[Value]) -> Value {
        let node = match table::any(name) {
            Some(function @ Function { value: Some(value), .. }) => {
                self.evaluate(value, &bound(function, operands)).node
            }
            _ => self.step(name, operands.iter().map(|operand| operand.node).collect()),
        };
        let mut is_number = self.constant(1.0);
        for operand in operands {
            is_number = self.step("logical_and", vec![is_number, operand.is_number]);
        }
        Value { node, is_number }
    }

    /// A value or a rule from the table.
    fn evaluate(&mut self, text: &str, scope: &[(&str, Value)]) -> Value {
        self.lower(&syn::parse_str(text).expect("the table holds expressions"), scope)
    }

    fn lower(&mut self, expr: &Expr, scope: &[(&str, Value)]) -> Value {
        fn only(block: &syn::Block) -> &Expr {
            let [Stmt::Expr(expr, None)] = &block.stmts[..] else {
                unreachable!("no row has a `let`")
            };
            expr
        }
        let (name, operands): (Option<String>, Vec<&Expr>) = match expr {
            Expr::Paren(inner) => return self.lower(&inner.expr, scope),
            Expr::Block(inner) => return self.lower(only(&inner.block), scope),
            Expr::Lit(literal) => {
                let digits = match &literal.lit {
                    Lit::Int(x) => x.base10_digits(),
                    Lit::Float(x) => x.base10_digits(),
                    _ => unreachable!("the literals of a row are numbers"),
                };
                return self.number(digits.parse().expect("they are digits"));
            }
            Expr::Path(path) => {
                let name = path.path.segments[0].ident.to_string();
                let value = scope.iter().find(|(bound, _)| *bound == name);
                return value.map_or_else(|| self.number(table::constant(&name)), |found| found.1);
            }
            Expr::MethodCall(call) if call.method == "is_number" => {
                let node = self.lower(&call.receiver, scope).is_number;
                return Value { node, is_number: self.constant(1.0) };
            }
            Expr::MethodCall(call) => {
                let operands = [&*call.receiver].into_iter().chain(&call.args);
                (Some(call.method.to_string()), operands.collect())
            }
            Expr::Binary(x) => (table::binary(&x.op).map(String::from), vec![&x.left, &x.right]),
            Expr::Unary(x) => (table::unary(&x.op).map(String::from), vec![&x.expr]),
            Expr::If(choice) => {
                let (_, otherwise) = choice.else_branch.as_ref().expect("each `if` has an `else`");
                (
                    Some("where_cond".into()),
                    vec![&choice.cond, only(&choice.then_branch), otherwise],
                )
            }
            _ => unreachable!("no row has such an expression"),
        };
        let operands = Vec::from_iter(operands.into_iter().map(|expr| self.lower(expr, scope)));
        self.call(&name.expect("each operator of a row is a function"), &operands)
    }
}

fn bound(function: &Function, operands: &[Value]) -> Vec<(&'static str, Value)> {
    function.parameters.iter().copied().zip(operands.iter().copied()).collect()
}
