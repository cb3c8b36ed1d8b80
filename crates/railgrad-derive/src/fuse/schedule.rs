//! Groups the nodes that some outputs need into loops, and writes those out as a `Program`.
//!
//! A costly function is a loop of its own, which the library has. The cheap steps between them share
//! a loop if the same outputs need them. So a pass can skip exactly the steps that serve only
//! gradients that nobody wants, although each step is compiled once.

use super::graph::{Graph, Node};
use super::table::CHEAP;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use std::cmp::Reverse;
use std::collections::HashMap;

/// The outputs of a program.
pub struct Outputs {
    /// Steps that differ from each other.
    nodes: Vec<usize>,
    /// Whether a pass may want only some of them.
    are_optional: bool,
}

impl Outputs {
    pub fn all_wanted() -> Self {
        Self { nodes: Vec::new(), are_optional: false }
    }

    pub fn optional() -> Self {
        Self { nodes: Vec::new(), are_optional: true }
    }

    /// Which of them holds `node`.
    pub fn add(&mut self, graph: &mut Graph, node: usize) -> usize {
        let is_step = matches!(graph.nodes[node], Node::Step(..));
        let node = if is_step { node } else { graph.step("copy", vec![node]) };
        self.nodes.iter().position(|&output| output == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }
}

/// One loop.
struct Stage<'a> {
    /// The library's function that it is. Otherwise it is compiled from its steps.
    function: Option<&'a str>,
    steps: Vec<usize>,
    reads: Vec<usize>,
}

pub struct Schedule<'a> {
    graph: &'a Graph,
    outputs: &'a [usize],
    /// For each node, a bit for each output that needs it.
    serves: Vec<u64>,
    /// For each node, its turn: odd for a costly one, and even for a cheap one.
    turns: Vec<usize>,
}

impl<'a> Schedule<'a> {
    pub fn new(graph: &'a Graph, Outputs { nodes: outputs, are_optional }: &'a Outputs) -> Self {
        let count = graph.nodes.len();
        let mut this = Self { graph, outputs, serves: vec![0; count], turns: Vec::new() };
        for (output, &node) in outputs.iter().enumerate() {
            this.serves[node] = if *are_optional { 1 << output } else { u64::MAX };
        }
        for node in (0..count).rev() {
            if let Some(twin) = this.twin(node).filter(|&twin| twin > node) {
                this.serves[node] |= this.serves[twin];
                this.serves[twin] = this.serves[node];
            }
            for &operand in this.operands(node) {
                this.serves[operand] |= this.serves[node];
            }
        }

        // A costly step comes as soon as it can, and a cheap one as late, which needs few temporaries.
        let mut depths = Vec::<usize>::new();
        for node in 0..count {
            let below = this.operands(node).iter().map(|&operand| depths[operand]).max();
            depths.push(below.unwrap_or(0) + usize::from(this.is_costly(node)));
        }
        this.turns = vec![2 * count; count];
        for node in (0..count).rev().filter(|&node| this.serves[node] != 0) {
            if this.is_costly(node) {
                this.turns[node] = 2 * depths[node] - 1;
            }
            for &operand in this.operands(node) {
                this.turns[operand] = this.turns[operand].min(this.turns[node] & !1);
            }
        }
        this
    }

    fn name(&self, node: usize) -> Option<&'a str> {
        if let Node::Step(name, _) = &self.graph.nodes[node] { Some(name) } else { None }
    }

    fn operands(&self, node: usize) -> &'a [usize] {
        if let Node::Step(_, operands) = &self.graph.nodes[node] { operands } else { &[] }
    }

    fn is_costly(&self, node: usize) -> bool {
        self.name(node).is_some_and(|name| !CHEAP.contains(&name))
    }

    fn constant(&self, node: usize) -> Option<TokenStream> {
        let Node::Constant(bits) = self.graph.nodes[node] else { return None };
        Some(quote!(::core::primitive::f64::from_bits(#bits)))
    }

    /// The cosine of a sine's angle, or the other way round, if both are needed. One loop gives both.
    fn twin(&self, node: usize) -> Option<usize> {
        let other = match self.name(node)? {
            "sin" => "cos",
            "cos" => "sin",
            _ => return None,
        };
        let twin = self.graph.find(&Node::Step(other.into(), self.operands(node).into()))?;
        (self.serves[node] != 0 && self.serves[twin] != 0).then_some(twin)
    }

    fn stages(&self, is_compiled: bool) -> Vec<Stage<'a>> {
        let is_needed = |&node: &usize| self.serves[node] != 0 && self.name(node).is_some();
        let is_twin = |node: usize| self.name(node) == Some("cos") && self.twin(node).is_some();
        let mut steps = Vec::from_iter((0..self.serves.len()).filter(is_needed));
        steps.retain(|&node| !is_twin(node));
        // Whatever needs a step needs its operands, so those serve at least as many outputs.
        let key = |node: usize| {
            (self.turns[node], Reverse(self.serves[node].count_ones()), self.serves[node])
        };
        steps.sort_by_key(|&node| key(node));
        let share_a_loop =
            |&a: &usize, &b: &usize| is_compiled && !self.is_costly(a) && key(a) == key(b);
        let stage = |steps: &[usize]| {
            if let &[node] = steps {
                let twin = self.twin(node);
                return Stage {
                    function: twin.map_or(self.name(node), |_| Some("sin_cos")),
                    steps: [node].into_iter().chain(twin).collect(),
                    reads: self.operands(node).into(),
                };
            }
            let mut reads =
                Vec::from_iter(steps.iter().flat_map(|&node| self.operands(node)).copied());
            reads.retain(|node| !steps.contains(node) && self.constant(*node).is_none());
            reads.sort_unstable();
            reads.dedup();
            Stage { function: None, steps: steps.into(), reads }
        };
        steps.chunk_by(share_a_loop).map(stage).collect()
    }

    /// An expression for the program of so many `inputs`. Unless it `is_compiled`, each step is one of
    /// the library's loops.
    pub fn program(&self, inputs: usize, is_compiled: bool) -> TokenStream {
        let stages = self.stages(is_compiled);
        let mut last_reads = HashMap::new();
        let mut slots = HashMap::new();
        let mut constants = Vec::new();
        for (place, stage) in stages.iter().enumerate() {
            for &node in &stage.reads {
                let is_new = last_reads.insert(node, place).is_none();
                if let Node::Input(input) = self.graph.nodes[node] {
                    slots.insert(node, input);
                } else if let Some(constant) = self.constant(node).filter(|_| is_new) {
                    slots.insert(node, inputs + constants.len());
                    constants.push(constant);
                }
            }
        }
        let first_output = inputs + constants.len();
        slots.extend(self.outputs.iter().copied().zip(first_output..));
        let first_temporary = first_output + self.outputs.len();

        let mut unused = first_temporary..;
        let mut free = Vec::new();
        let mut rows = Vec::new();
        for (place, stage) in stages.iter().enumerate() {
            let is_kept =
                |node: &usize| last_reads.contains_key(node) || self.outputs.contains(node);
            let writes = Vec::from_iter(stage.steps.iter().copied().filter(is_kept));
            for &node in &writes {
                slots
                    .entry(node)
                    .or_insert_with(|| free.pop().or_else(|| unused.next()).unwrap_or(0));
            }
            for node in &stage.reads {
                let is_over = slots[node] >= first_temporary && last_reads[node] == place;
                if is_over && !free.contains(&slots[node]) {
                    free.push(slots[node]);
                }
            }
            let run = self.run(stage, &writes);
            let serves = self.serves[stage.steps[0]];
            let reads = stage.reads.iter().map(|node| slots[node] as u16);
            let writes = writes.iter().map(|node| slots[node] as u16);
            rows.push(quote! {
                Stage { run: #run, reads: &[#(#reads),*], writes: &[#(#writes),*], serves: #serves }
            });
        }
        let count = rows.len();
        let outputs = self.outputs.len();
        quote!({
            static STAGES: [Stage; #count] = [#(#rows),*];
            Program::new(#inputs, &[#(#constants),*], #outputs, &STAGES)
        })
    }

    /// An expression for the loop of `stage`.
    fn run(&self, stage: &Stage, writes: &[usize]) -> TokenStream {
        let function = |name: &str| Ident::new(name, Span::call_site());
        if let Some(name) = stage.function.map(function) {
            return quote!(&functions::#name::LOOP);
        }
        let variable = |&node: &usize| format_ident!("value{node}", span = Span::mixed_site());
        let steps = stage.steps.iter().map(|node| {
            let name = self.name(*node).map(function);
            let operands =
                self.operands(*node).iter().map(|operand| match self.constant(*operand) {
                    Some(constant) => quote!(T::of(#constant)),
                    None => quote::ToTokens::into_token_stream(variable(operand)),
                });
            let result = variable(node);
            quote!(let #result = functions::#name::of(#(#operands),*);)
        });
        let n = stage.reads.len();
        let m = writes.len();
        let reads = stage.reads.iter().map(variable);
        let writes = writes.iter().map(variable);
        quote!({
            struct Steps;
            impl Segment<#n, #m> for Steps {
                #[inline(always)]
                fn of<T: Float>([#(#reads),*]: [T; #n]) -> [T; #m] {
                    #(#steps)*
                    [#(#writes),*]
                }
            }
            static LOOP: Loop = Loop::of::<Steps, #n, #m>();
            &LOOP
        })
    }
}
