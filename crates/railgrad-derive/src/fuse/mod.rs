//! `fuse!`: from a closure to the tables and loops of a fused expression.

mod graph;
mod parse;
mod schedule;
mod table;
#[cfg(test)]
mod tests;

use graph::{Graph, Node};
use parse::{Formula, Kind, Term};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use schedule::{Outputs, Schedule};
use syn::{Expr, Meta};

/// What a formula cannot hold, and why.
pub struct Refusal {
    pub culprit: TokenStream,
    pub message: String,
}

type Result<T> = std::result::Result<T, Refusal>;

fn refuse<T>(culprit: impl ToTokens, message: impl Into<String>) -> Result<T> {
    Err(Refusal { culprit: culprit.into_token_stream(), message: message.into() })
}

pub fn expand(input: &Expr) -> Result<TokenStream> {
    let closure = match input {
        Expr::Closure(closure) => closure,
        Expr::Group(group) => return expand(&group.expr),
        _ => return refuse(input, "a formula is a closure, as in `fuse!(|x, y| x * y + 1.0)`"),
    };
    let attributes = &closure.attrs;
    for attribute in attributes {
        if !matches!(&attribute.meta, Meta::Path(path) if path.is_ident("compile")) {
            return refuse(attribute, "a formula's only attribute is `#[compile]`");
        }
    }
    let formula = Formula::parse(closure)?;
    let tables = tables(&formula, !attributes.is_empty());

    let Formula { arguments, captured, setup, .. } = &formula;
    let numbers = parse::numbers();
    let count = formula.results.len();
    let results = Vec::from_iter(
        (0..count).map(|nth| format_ident!("result{nth}", span = Span::mixed_site())),
    );
    let shaped = if formula.is_tuple { quote!((#(#results,)*)) } else { quote!(#(#results)*) };
    let mutable = (*captured > 0).then(|| quote!(mut));
    Ok(quote!({
        let #mutable #numbers = [::railgrad::Scalar::Bool(false); #captured];
        #setup
        ::railgrad::fused::Fused::<#arguments, _>::__new(#tables, &#numbers, |list| {
            let [#(#results),*] = ::railgrad::fused::__private::unpack(list);
            #shaped
        })
    }))
}

/// An expression for the `&'static Formula` of the run time.
fn tables(formula: &Formula, is_always_compiled: bool) -> TokenStream {
    let mut graph = Graph::new(formula);
    let inputs = graph.inputs;

    let mut values = Outputs::all_wanted();
    let results = Vec::from_iter(formula.results.iter().map(|&term| {
        let Term { is_bool, uses, sources, flows, .. } = formula.terms[term];
        let node = graph.node_of(term);
        let output = values.add(&mut graph, node);
        quote! {
            Given {
                term: #term, output: #output, is_bool: #is_bool,
                uses: #uses, sources: #sources, flows: #flows,
            }
        }
    }));

    let mut slopes = Outputs::optional();
    let gradients = Vec::from_iter(graph.gradients(formula).into_iter().map(|node| match node {
        None => quote!(Gradient::None),
        Some(node) => match graph.nodes[node] {
            Node::Input(input) => {
                let result = input - inputs.seeds;
                quote!(Gradient::Seed(#result))
            }
            _ => {
                let output = slopes.add(&mut graph, node);
                quote!(Gradient::Output(#output))
            }
        },
    }));

    let program = |name: TokenStream, outputs: &Outputs, inputs: usize| {
        let schedule = Schedule::new(&graph, outputs);
        let compiled = schedule.program(inputs, true);
        if is_always_compiled {
            return quote!(static #name: Program = #compiled;);
        }
        // Loops that are compiled without optimisation would be a hundred times slower.
        let stepwise = schedule.program(inputs, false);
        quote! {
            #[cfg(debug_assertions)]
            static #name: Program = #stepwise;
            #[cfg(not(debug_assertions))]
            static #name: Program = #compiled;
        }
    };
    let forward = program(quote!(FORWARD), &values, inputs.seeds);
    let backward = program(quote!(BACKWARD), &slopes, inputs.end);
    let terms = formula.terms.iter().map(term);
    let conditions = formula.conditions;
    let meetings = meetings(formula);
    quote!({
        use ::railgrad::fused::__private::*;
        #forward
        #backward
        static FORMULA: Formula = Formula {
            terms: &[#(#terms),*],
            results: &[#(#results),*],
            gradients: &[#(#gradients),*],
            conditions: #conditions,
            meetings: &[#(#meetings),*],
            forward: &FORWARD,
            backward: &BACKWARD,
        };
        &FORMULA
    })
}

fn term(term: &Term) -> TokenStream {
    match &term.kind {
        Kind::Argument(place) => quote!(Term::Argument(#place)),
        Kind::Captured(place) => quote!(Term::Captured(#place)),
        Kind::Integer(x) => quote!(Term::Number(::railgrad::Scalar::Int(#x))),
        Kind::Float(x) => {
            let bits = x.to_bits();
            quote!(Term::Number(::railgrad::Scalar::Float(::core::primitive::f64::from_bits(#bits))))
        }
        Kind::Call(function, operands) => {
            let name = function.name;
            quote!(Term::Call(#name, &[#(#operands),*]))
        }
    }
}

/// Each set of arguments whose values meet in some step or result.
fn meetings(formula: &Formula) -> Vec<u64> {
    let steps = formula.terms.iter().filter_map(|term| {
        let Kind::Call(function, operands) = &term.kind else { return None };
        let values = operands.iter().enumerate().filter(|(place, _)| !function.takes_bool(*place));
        Some(values.fold(0, |set, (_, &operand)| set | formula.terms[operand].sources))
    });
    let results = formula.results.iter().map(|&term| formula.terms[term].sources);
    let mut sets = Vec::from_iter(steps.chain(results).filter(|&set| set != 0));
    sets.sort_unstable();
    sets.dedup();
    sets
}
