//! Chat templates: from messages to the ids of a prompt, in which a message's text stays text.

mod escape;
mod jinja;
mod json;

use crate::Tokenizer;
use crate::failure::ensure;
use escape::Escapes;
use jinja::{MAX_TEXT_BYTES, Program};
use minijinja::Value;
use minijinja::value::Serde;
use railgrad::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// Who says a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The instructions that open a conversation.
    System,
    /// The one who asks.
    User,
    /// The model.
    Assistant,
    /// The result of a tool that the model has called.
    Tool,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who says it.
    pub role: Role,
    /// Its text, which is never taken for a control token.
    pub content: String,
}

impl Message {
    /// What that `role` says.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

/// A Jinja template that lays a conversation out as a model was trained to read it. It runs as in
/// transformers, with bounds on its time and its output.
///
/// ```no_run
/// use railgrad_models::{Message, Role, Tokenizer};
///
/// let tokenizer = Tokenizer::from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let ids = tokenizer.chat_template()?.encode(&tokenizer, &[Message::new(Role::User, "Hello.")])?;
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct ChatTemplate {
    program: Program,
    variables: BTreeMap<String, Value>,
}

impl ChatTemplate {
    /// The template with that `source`.
    ///
    /// # Errors
    /// If its syntax is wrong.
    pub fn new(source: &str) -> Result<Self> {
        Ok(Self { program: Program::compile(source)?, variables: BTreeMap::new() })
    }

    /// Sets a variable, such as `enable_thinking` or `tools`. Its value is trusted as the template is.
    /// `add_generation_prompt` is true unless it is set here.
    pub fn set(&mut self, name: &str, value: impl Serialize) {
        self.variables.insert(name.into(), Serde(value).into());
    }

    /// The text of the prompt for a reply to `messages`, with the `tokenizer`'s special tokens. It does
    /// not tell a message's text from the template's, so give the model what [`encode`](Self::encode) gives.
    ///
    /// # Errors
    /// If there is no message, or the template raises an error or passes its bounds.
    pub fn render(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<String> {
        ensure!(!messages.is_empty(), Value, "the conversation has no message to reply to");
        let bytes: usize = messages.iter().map(|message| message.content.len()).sum();
        ensure!(
            bytes <= MAX_TEXT_BYTES,
            Value,
            "the conversation is too long: its {bytes} bytes are past any model's context"
        );
        let messages = messages.iter().map(|Message { role, content }| {
            Value::from_pairs([("role", role.name()), ("content", content)])
        });
        let mut context = BTreeMap::from([
            ("add_generation_prompt", true.into()),
            ("documents", ().into()),
            ("tools", ().into()),
        ]);
        context.extend(tokenizer.roles().iter().map(|(role, text)| (&**role, text.into())));
        context.extend(self.variables.iter().map(|(name, value)| (&**name, value.clone())));
        context.insert("messages", messages.collect());
        self.program.run(Value::from_pairs(context))
    }

    /// The ids of that prompt. They are transformers', unless a message spells a control token, whole
    /// or in parts: that gets the ids of ordinary text, so no message can forge a turn.
    #[doc(alias = "apply_chat_template")]
    pub fn encode(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Vec<i64>> {
        let text = self.render(tokenizer, messages)?;
        let controls = tokenizer.controls(self.program.source());
        let escapes = Escapes::new(&controls, messages, [&text, self.program.source()])?;
        let encode_escaping = |chosen: fn(Role) -> bool| {
            let escaped = messages.iter().map(|message| match chosen(message.role) {
                true => Message::new(message.role, escapes.apply(&message.content)),
                false => message.clone(),
            });
            let text = self.render(tokenizer, &Vec::from_iter(escaped))?;
            tokenizer.encode_restoring(&text, &|c| escapes.restore(c), &controls)
        };
        let structure = |ids: &[i64]| {
            Vec::from_iter(ids.iter().copied().filter(|id| controls.contains_key(id)))
        };
        // With every message escaped, the control tokens are the template's own. But then it cannot
        // find what it looks for in a message, such as the `</think>` up to which it drops a reply.
        // So less is escaped wherever that gives the same control tokens.
        let sealed = encode_escaping(|_| true)?;
        let plain = tokenizer.encode(&text)?;
        if structure(&plain) == structure(&sealed) {
            return Ok(plain);
        }
        let with_replies = encode_escaping(|role| role != Role::Assistant)?;
        Ok(if structure(&with_replies) == structure(&sealed) { with_replies } else { sealed })
    }
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatTemplate").field("variables", &self.variables).finish_non_exhaustive()
    }
}
