//! A pickle as a graph. Objects lie in one list and refer to each other by position, so sharing and
//! cycles cost nothing and no step recurses.

use crate::backend::Sizes;
use crate::io::elements::MAX_RANK;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::io) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A position in the list of objects.
    Object(usize),
    /// What is not kept, such as an enormous integer.
    Other,
}

impl Value {
    pub fn position(self) -> Option<usize> {
        if let Self::Object(position) = self { Some(position) } else { None }
    }

    pub fn size(self) -> Option<usize> {
        if let Self::Int(number) = self { number.try_into().ok() } else { None }
    }
}

pub(super) enum Object {
    Text(Box<str>),
    Bytes(Box<[u8]>),
    /// Text or bytes that were too long to keep, and start `left` bytes before the source's end.
    Skipped {
        left: u64,
        len: u64,
    },
    /// In little-endian two's complement.
    BigInt(Box<[u8]>),
    /// A class or a function, as `module.name`.
    Global(Box<str>),
    Tuple(Vec<Value>),
    /// Also a set.
    List(Vec<Value>),
    /// Keys and values in turn.
    Dict(Vec<Value>),
    Call(Box<Call>),
    /// A reference to something outside the pickle.
    Persistent(Value),
}

/// What calling a function or a class would give.
pub(super) struct Call {
    pub callee: Value,
    /// Whether the arguments go to `__new__`, as the fields of a namedtuple do.
    pub is_new: bool,
    pub arguments: Value,
    pub keywords: Value,
    /// Its attributes, or whatever its `__setstate__` takes.
    pub state: Value,
    /// Keys and values in turn, if it is a kind of dict.
    pub entries: Vec<Value>,
    /// Its items, if it is a kind of list.
    pub items: Vec<Value>,
}

pub(in crate::io) struct Pickle {
    pub(super) objects: Vec<Object>,
    pub root: Value,
    /// What reading it took of its budget.
    pub(super) cost: usize,
}

impl Pickle {
    pub(super) fn object(&self, value: Value) -> Option<&Object> {
        Some(&self.objects[value.position()?])
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        if let Object::Text(text) = self.object(value)? { Some(text) } else { None }
    }

    pub(super) fn global(&self, value: Value) -> Option<&str> {
        if let Object::Global(name) = self.object(value)? { Some(name) } else { None }
    }

    pub(super) fn call(&self, value: Value) -> Option<&Call> {
        if let Object::Call(call) = self.object(value)? { Some(call) } else { None }
    }

    /// The name and the arguments of the function that would make `value`.
    pub(super) fn invocation(&self, value: Value) -> Option<(&str, &[Value])> {
        let call = self.call(value)?;
        Some((self.global(call.callee)?, self.sequence(call.arguments)?))
    }

    pub fn sequence(&self, value: Value) -> Option<&[Value]> {
        match self.object(value)? {
            Object::Tuple(items) | Object::List(items) => Some(items),
            _ => None,
        }
    }

    /// A shape, or strides.
    pub(super) fn sizes(&self, value: Value) -> Option<Sizes> {
        let items = self.sequence(value).filter(|items| items.len() <= MAX_RANK)?;
        items.iter().map(|item| item.size()).collect()
    }

    pub(super) fn dict(&self, value: Value) -> Option<&[[Value; 2]]> {
        if let Object::Dict(entries) = self.object(value)? {
            Some(entries.as_chunks().0)
        } else {
            None
        }
    }

    /// The keys and values of a dict of any class, or none.
    pub(super) fn entries(&self, value: Value) -> Vec<[Value; 2]> {
        let set = self.call(value).map(|call| call.entries.as_chunks().0);
        let mut entries = set.or(self.dict(value)).unwrap_or_default().to_vec();
        // Python 2 passed the entries as an argument.
        if let Some(("collections.OrderedDict", &[pairs])) = self.invocation(value) {
            let pair = |&pair| self.sequence(pair).and_then(<[Value]>::first_chunk).copied();
            let pairs = self.sequence(pairs).unwrap_or_default().iter();
            entries.extend(pairs.map(|item| pair(item).unwrap_or([Value::Other, *item])));
        }
        entries
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        (0..self.objects.len()).map(Value::Object)
    }

    /// The first function that would be called for something other than a dict.
    pub fn first_callee(&self) -> Option<&str> {
        let calls =
            [self.root].into_iter().chain(self.values()).filter_map(|value| self.call(value));
        let mut callees =
            calls.map(|call| self.global(call.callee).unwrap_or("an unnamed function"));
        callees.find(|&callee| callee != "collections.OrderedDict")
    }

    /// For each object, whether it is a goal or leads to one.
    pub(super) fn reaching(&self, is_goal: impl Fn(Value) -> bool) -> Vec<bool> {
        // The budget keeps positions far below 2³².
        let mut edges = Vec::<(u32, u32)>::new();
        for (parent, object) in self.objects.iter().enumerate() {
            let mut link = |children: &[Value]| {
                let children = children.iter().filter_map(|child| child.position());
                edges.extend(children.map(|child| (child as u32, parent as u32)));
            };
            match object {
                Object::Tuple(values) | Object::List(values) | Object::Dict(values) => link(values),
                Object::Call(call) => {
                    link(&[call.callee, call.arguments, call.keywords, call.state]);
                    link(&call.entries);
                    link(&call.items);
                }
                _ => {}
            }
        }
        edges.sort_unstable();
        let mut reaches = Vec::from_iter(self.values().map(is_goal));
        let mut pending =
            Vec::from_iter((0..reaches.len() as u32).filter(|&at| reaches[at as usize]));
        while let Some(child) = pending.pop() {
            let first = edges.partition_point(|edge| edge.0 < child);
            for &(_, parent) in edges[first..].iter().take_while(|edge| edge.0 == child) {
                if !std::mem::replace(&mut reaches[parent as usize], true) {
                    pending.push(parent);
                }
            }
        }
        reaches
    }
}
