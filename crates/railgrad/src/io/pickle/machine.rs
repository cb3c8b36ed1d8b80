//! The stack machine that turns a pickle's instructions into a graph.

use super::Budget;
use super::graph::{Call, Object, Pickle, Value};
use crate::backend::{Error, Result, error};
use crate::io::source::Source;
use std::collections::HashMap;

/// Longer text or bytes are not kept. An array's are read later, straight into its tensor.
const MAX_KEPT: u64 = 1 << 16;
/// The bytes of an integer that is kept. Spelling one takes quadratic time.
const MAX_INTEGER: u64 = 40;
/// The bytes of a module's or a function's name. It is searched each time that the walk meets it.
const MAX_NAME: usize = 256;

impl Pickle {
    /// Reads up to the end of one pickle.
    pub fn read(source: &mut Source) -> Result<Self> {
        let mut machine = Machine {
            pickle: Self { objects: Vec::new(), root: Value::None, cost: 0 },
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
            budget: Budget::for_graph(),
        };
        loop {
            match source.number(1)? as u8 {
                STOP => break,
                code => machine.step(code, source)?,
            }
        }
        let cost = Budget::for_graph().0 - machine.budget.0;
        Ok(Self { root: machine.pop()?, cost, ..machine.pickle })
    }
}

macro_rules! opcodes {
    ($($name:ident $code:literal),+ $(,)?) => { $(const $name: u8 = $code;)+ };
}

// Under their names in Python's `pickletools`.
opcodes! {
    PROTO 0x80, FRAME 0x95, STOP b'.', MARK b'(', POP b'0', POP_MARK b'1', DUP b'2',
    NONE b'N', NEWTRUE 0x88, NEWFALSE 0x89, BINFLOAT b'G',
    INT b'I', LONG b'L', BININT b'J', BININT1 b'K', BININT2 b'M', LONG1 0x8a, LONG4 0x8b,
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
            NONE => Value::None,
            NEWTRUE | NEWFALSE => Value::Bool(code == NEWTRUE),
            BINFLOAT => Value::Float(f64::from_bits(operand.swap_bytes())),
            BININT | BININT1 | BININT2 => Value::Int((operand as i32).into()),
            INT | LONG => match self.line(source)?.trim_end_matches('L') {
                "00" => Value::Bool(false),
                "01" => Value::Bool(true),
                digits => digits.parse().map_or(Value::Other, Value::Int),
            },
            LONG1 | LONG4 => self.integer(operand, source)?,
            SHORT_BINUNICODE | BINUNICODE | BINUNICODE8 | SHORT_BINSTRING | BINSTRING
            | SHORT_BINBYTES | BINBYTES | BINBYTES8 | BYTEARRAY8 => {
                self.data(code, operand, source)?
            }
            EMPTY_TUPLE => self.add(Object::Tuple(Vec::new()))?,
            EMPTY_LIST | EMPTY_SET => self.add(Object::List(Vec::new()))?,
            EMPTY_DICT => self.add(Object::Dict(Vec::new()))?,
            TUPLE1..=TUPLE3 | TUPLE | FROZENSET => {
                let count =
                    (TUPLE1..=TUPLE3).contains(&code).then(|| usize::from(code - TUPLE1) + 1);
                let items = self.pop_many(count)?;
                self.add(if code == FROZENSET {
                    Object::List(items)
                } else {
                    Object::Tuple(items)
                })?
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
            REDUCE | NEWOBJ | NEWOBJ_EX | OBJ => self.call(code)?,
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
            POP => self.discard()?,
            POP_MARK => drop(self.pop_many(None)?),
            BINPUT | LONG_BINPUT | MEMOIZE => {
                self.budget.spend(size_of::<(u64, Value)>())?;
                let key = if code == MEMOIZE { self.memo.len() as u64 } else { operand };
                self.memo.insert(key, self.top()?);
            }
            APPEND | APPENDS | ADDITEMS => {
                let new = self.pop_many((code == APPEND).then_some(1))?;
                match self.top_object()? {
                    Object::List(items) => items.extend(new),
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

    /// A function that sets an object's state is called with the two, and its result is dropped.
    fn discard(&mut self) -> Result<()> {
        let dropped = self.pop()?;
        if let Some((_, &[object, state])) = self.pickle.invocation(dropped)
            && self.stack.last() == Some(&object)
            && let Ok(Object::Call(call)) = self.top_object()
        {
            call.state = state;
        }
        Ok(())
    }

    fn integer(&mut self, len: u64, source: &mut Source) -> Result<Value> {
        match len {
            0 => Ok(Value::Int(0)),
            1..=8 => {
                let unused = 64 - 8 * len;
                Ok(Value::Int((source.number(len as usize)? << unused) as i64 >> unused))
            }
            9..=MAX_INTEGER => self.add(Object::BigInt(source.bytes(len)?.into())),
            _ => source.skip(len).map(|()| Value::Other),
        }
    }

    /// Text or bytes. They take no more memory than they take of the file, so the budget lets them be.
    fn data(&mut self, code: u8, len: u64, source: &mut Source) -> Result<Value> {
        if len > MAX_KEPT {
            let left = source.left();
            source.skip(len)?;
            return self.add(Object::Skipped { left, len });
        }
        let bytes = source.bytes(len)?;
        if matches!(code, SHORT_BINBYTES | BINBYTES | BINBYTES8 | BYTEARRAY8) {
            return self.add(Object::Bytes(bytes.into()));
        }
        // Python 2 has one type for both.
        self.add(match String::from_utf8(bytes) {
            Ok(text) => Object::Text(text.into()),
            Err(other) => Object::Bytes(other.into_bytes().into()),
        })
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
            Object::Global(name) => name.len(),
            Object::Call(_) => size_of::<Call>(),
            _ => 0,
        };
        self.budget.spend(size_of::<Object>() + outside)?;
        self.pickle.objects.push(object);
        Ok(Value::Object(self.pickle.objects.len() - 1))
    }

    fn call(&mut self, code: u8) -> Result<Value> {
        let parts = self.pop_many(match code {
            OBJ => None,
            NEWOBJ_EX => Some(3),
            _ => Some(2),
        })?;
        let (&callee, rest) = parts.split_first().ok_or_else(|| damaged("its stack runs empty"))?;
        let arguments = if code == OBJ { self.add(Object::Tuple(rest.to_vec()))? } else { rest[0] };
        self.add(Object::Call(Box::new(Call {
            callee,
            is_new: matches!(code, NEWOBJ | NEWOBJ_EX),
            arguments,
            keywords: if code == NEWOBJ_EX { rest[1] } else { Value::None },
            state: Value::None,
            entries: Vec::new(),
            items: Vec::new(),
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
