//! Python's binary pickles as a graph of plain data. Nothing is imported or called.
//!
//! Objects lie in one list and refer to each other by position, so sharing and cycles cost nothing
//! and no step recurses.

use crate::backend::{Error, Result, error};
use crate::io::source::Source;
use std::collections::HashMap;

/// Bytes that the graph, or a walk over it, may take. That is room for over 100,000 tensors.
const MAX_MEMORY: usize = 256 << 20;
/// Longer text is data and not a name, and is skipped unread.
const MAX_TEXT: u64 = 1 << 16;
/// The bytes of a module's or a function's name. It is searched each time that the walk meets it.
const MAX_NAME: usize = 256;

/// What is left of [`MAX_MEMORY`]. Every step costs some, so it bounds the time too.
pub(super) struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(MAX_MEMORY)
    }

    /// Pays for a value, and for `bytes` more.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(size_of::<Value>() + bytes).ok_or_else(|| {
            error!(
                Unsupported,
                "the pickle is too large: it unfolds past the limit of {MAX_MEMORY} bytes"
            )
        })?;
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    /// Also a bool.
    Int(i64),
    /// A position in the list of objects.
    Object(usize),
    /// `None`, a float, bytes, or anything else that says nothing about tensors.
    Other,
}

pub(super) enum Object {
    Text(Box<str>),
    /// A class or a function, as `module.name`.
    Global(Box<str>),
    /// A list, a tuple or a set.
    Sequence(Vec<Value>),
    /// Keys and values in turn.
    Dict(Vec<Value>),
    Call(Box<Call>),
    /// A reference to something outside the pickle.
    Persistent(Value),
}

/// What calling a function or a class would give.
pub(super) struct Call {
    pub callee: Value,
    pub arguments: Value,
    /// Its attributes.
    pub state: Value,
    /// Keys and values in turn, if it is a kind of dict.
    pub entries: Vec<Value>,
    /// Its items, if it is a kind of list.
    pub items: Vec<Value>,
}

pub(super) struct Pickle {
    objects: Vec<Object>,
    pub root: Value,
}

impl Pickle {
    /// Reads up to the end of one pickle.
    pub fn read(source: &mut Source) -> Result<Self> {
        let mut machine = Machine {
            pickle: Self { objects: Vec::new(), root: Value::Other },
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
            budget: Budget::new(),
        };
        loop {
            match source.number(1)? as u8 {
                STOP => return Ok(Self { root: machine.pop()?, ..machine.pickle }),
                code => machine.step(code, source)?,
            }
        }
    }

    pub fn object(&self, value: Value) -> Option<&Object> {
        if let Value::Object(position) = value { Some(&self.objects[position]) } else { None }
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        if let Object::Text(text) = self.object(value)? { Some(text) } else { None }
    }

    pub fn global(&self, value: Value) -> Option<&str> {
        if let Object::Global(name) = self.object(value)? { Some(name) } else { None }
    }

    pub fn sequence(&self, value: Value) -> Option<&[Value]> {
        if let Object::Sequence(items) = self.object(value)? { Some(items) } else { None }
    }

    /// The keys and values of a dict, or none.
    pub fn entries(&self, value: Value) -> &[[Value; 2]] {
        if let Some(Object::Dict(entries)) = self.object(value) {
            entries.as_chunks().0
        } else {
            &[]
        }
    }

    pub fn persistent_ids(&self) -> impl Iterator<Item = Value> {
        let id =
            |object: &Object| if let Object::Persistent(id) = object { Some(*id) } else { None };
        self.objects.iter().filter_map(id)
    }
}

macro_rules! opcodes {
    ($($name:ident $code:literal),+ $(,)?) => { $(const $name: u8 = $code;)+ };
}

// Under their names in Python's `pickletools`.
opcodes! {
    PROTO 0x80, FRAME 0x95, STOP b'.', MARK b'(', POP b'0', POP_MARK b'1', DUP b'2',
    NONE b'N', NEWTRUE 0x88, NEWFALSE 0x89, BINFLOAT b'G',
    INT b'I', BININT b'J', BININT1 b'K', BININT2 b'M', LONG1 0x8a, LONG4 0x8b,
    SHORT_BINUNICODE 0x8c, BINUNICODE b'X', BINUNICODE8 0x8d, SHORT_BINSTRING b'U', BINSTRING b'T',
    SHORT_BINBYTES b'C', BINBYTES b'B', BINBYTES8 0x8e, BYTEARRAY8 0x96,
    EMPTY_TUPLE b')', TUPLE1 0x85, TUPLE3 0x87, TUPLE b't',
    EMPTY_LIST b']', APPEND b'a', APPENDS b'e', EMPTY_SET 0x8f, ADDITEMS 0x90, FROZENSET 0x91,
    EMPTY_DICT b'}', SETITEM b's', SETITEMS b'u',
    BINPUT b'q', LONG_BINPUT b'r', MEMOIZE 0x94, BINGET b'h', LONG_BINGET b'j',
    GLOBAL b'c', STACK_GLOBAL 0x93, BINPERSID b'Q',
    REDUCE b'R', NEWOBJ 0x81, NEWOBJ_EX 0x92, OBJ b'o', BUILD b'b',
}

/// The bytes of the number that follows an opcode.
fn operand_width(code: u8) -> usize {
    match code {
        PROTO | BININT1 | LONG1 | BINPUT | BINGET => 1,
        SHORT_BINUNICODE | SHORT_BINSTRING | SHORT_BINBYTES => 1,
        BININT2 => 2,
        BININT | LONG4 | BINUNICODE | BINSTRING | BINBYTES | LONG_BINPUT | LONG_BINGET => 4,
        FRAME | BINFLOAT | BINUNICODE8 | BINBYTES8 | BYTEARRAY8 => 8,
        _ => 0,
    }
}

fn damaged(cause: &str) -> Error {
    error!(Format, "the pickle is damaged: {cause}")
}

fn name_too_long() -> Error {
    damaged(&format!("a name is over the limit of {MAX_NAME} bytes"))
}

struct Machine {
    pickle: Pickle,
    stack: Vec<Value>,
    /// The stack's length at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Value>,
    budget: Budget,
}

impl Machine {
    fn step(&mut self, code: u8, source: &mut Source) -> Result<()> {
        self.budget.spend(0)?;
        let operand = source.number(operand_width(code))?;
        let value = match code {
            NONE | BINFLOAT => Value::Other,
            NEWTRUE | NEWFALSE => Value::Int((code == NEWTRUE).into()),
            BININT | BININT1 | BININT2 => Value::Int((operand as i32).into()),
            INT => self.line(source)?.parse().map_or(Value::Other, Value::Int),
            LONG1 if (1..=8).contains(&operand) => {
                let unused = 64 - 8 * operand;
                Value::Int((source.number(operand as usize)? << unused) as i64 >> unused)
            }
            LONG1 if operand == 0 => Value::Int(0),
            SHORT_BINUNICODE | BINUNICODE | SHORT_BINSTRING | BINSTRING if operand <= MAX_TEXT => {
                self.add(Object::Text(String::from_utf8_lossy(&source.bytes(operand)?).into()))?
            }
            LONG1 | LONG4 | BINUNICODE | BINUNICODE8 | BINSTRING | SHORT_BINBYTES | BINBYTES
            | BINBYTES8 | BYTEARRAY8 => source.skip(operand).map(|()| Value::Other)?,
            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => self.add(Object::Sequence(Vec::new()))?,
            EMPTY_DICT => self.add(Object::Dict(Vec::new()))?,
            TUPLE1..=TUPLE3 | TUPLE | FROZENSET => {
                let count =
                    (TUPLE1..=TUPLE3).contains(&code).then(|| usize::from(code - TUPLE1) + 1);
                let items = self.pop_many(count)?;
                self.add(Object::Sequence(items))?
            }
            GLOBAL => {
                let (module, name) = (self.line(source)?, self.line(source)?);
                self.add(Object::Global(format!("{module}.{name}").into()))?
            }
            STACK_GLOBAL => {
                let [name, module] = [self.pop()?, self.pop()?].map(|part| self.pickle.text(part));
                let (module, name) =
                    module.zip(name).ok_or_else(|| damaged("a name is not text"))?;
                if module.len().max(name.len()) > MAX_NAME {
                    return Err(name_too_long());
                }
                self.add(Object::Global(format!("{module}.{name}").into()))?
            }
            BINPERSID => self.pop().and_then(|id| self.add(Object::Persistent(id)))?,
            REDUCE | NEWOBJ => self.call(Some(2))?,
            NEWOBJ_EX => self.call(Some(3))?,
            OBJ => self.call(None)?,
            DUP => self.top()?,
            BINGET | LONG_BINGET => {
                *self.memo.get(&operand).ok_or_else(|| damaged("a memo is unset"))?
            }
            _ => return self.change(code, operand),
        };
        self.stack.push(value);
        Ok(())
    }

    /// The instructions that make no new value.
    fn change(&mut self, code: u8, operand: u64) -> Result<()> {
        match code {
            PROTO | FRAME => {}
            MARK => self.marks.push(self.stack.len()),
            POP | POP_MARK => drop(self.pop_many((code == POP).then_some(1))?),
            BINPUT | LONG_BINPUT | MEMOIZE => {
                self.budget.spend(size_of::<(u64, Value)>())?;
                let key = if code == MEMOIZE { self.memo.len() as u64 } else { operand };
                self.memo.insert(key, self.top()?);
            }
            APPEND | APPENDS | ADDITEMS => {
                let new = self.pop_many((code == APPEND).then_some(1))?;
                match self.top_object()? {
                    Object::Sequence(items) => items.extend(new),
                    Object::Call(call) => call.items.extend(new),
                    _ => return Err(damaged("it appends to what is not a list")),
                }
            }
            SETITEM | SETITEMS => {
                let new = self.pop_many((code == SETITEM).then_some(2))?;
                match self.top_object()? {
                    _ if new.len() % 2 == 1 => return Err(damaged("a key has no value")),
                    Object::Dict(entries) => entries.extend(new),
                    Object::Call(call) => call.entries.extend(new),
                    _ => return Err(damaged("it sets an item of what is not a dict")),
                }
            }
            BUILD => {
                let state = self.pop()?;
                if let Object::Call(call) = self.top_object()? {
                    call.state = state;
                }
            }
            _ => return Err(damaged(&format!("{code:#04x} is no opcode of protocols 2 to 5"))),
        }
        Ok(())
    }

    fn line(&mut self, source: &mut Source) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() <= MAX_NAME {
            self.budget.spend(0)?;
            match source.number(1)? as u8 {
                b'\n' => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
                byte => bytes.push(byte),
            }
        }
        Err(name_too_long())
    }

    fn add(&mut self, object: Object) -> Result<Value> {
        let outside = match &object {
            Object::Text(text) | Object::Global(text) => text.len(),
            Object::Call(_) => size_of::<Call>(),
            _ => 0,
        };
        self.budget.spend(size_of::<Object>() + outside)?;
        self.pickle.objects.push(object);
        Ok(Value::Object(self.pickle.objects.len() - 1))
    }

    /// Notes a call, whose callee and arguments are the first of the top `count` values.
    fn call(&mut self, count: Option<usize>) -> Result<Value> {
        let parts = self.pop_many(count)?;
        let [callee, arguments] =
            [0, 1].map(|part| parts.get(part).copied().unwrap_or(Value::Other));
        let (entries, items) = Default::default();
        self.add(Object::Call(Box::new(Call {
            callee,
            arguments,
            state: Value::Other,
            entries,
            items,
        })))
    }

    fn top(&self) -> Result<Value> {
        self.stack.last().copied().ok_or_else(|| damaged("its stack runs empty"))
    }

    fn top_object(&mut self) -> Result<&mut Object> {
        match self.top()? {
            Value::Object(position) => Ok(&mut self.pickle.objects[position]),
            _ => Err(damaged("it changes a constant")),
        }
    }

    fn pop(&mut self) -> Result<Value> {
        self.stack.pop().ok_or_else(|| damaged("its stack runs empty"))
    }

    /// The top `count` values, or else all since the last mark.
    fn pop_many(&mut self, count: Option<usize>) -> Result<Vec<Value>> {
        let start = match count {
            Some(count) => self.stack.len().checked_sub(count),
            None => self.marks.pop().filter(|&mark| mark <= self.stack.len()),
        };
        Ok(self.stack.drain(start.ok_or_else(|| damaged("its stack runs empty"))?..).collect())
    }
}
