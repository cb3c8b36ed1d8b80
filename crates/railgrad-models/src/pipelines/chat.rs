//! A conversation with an instruction-tuned model, whose cache is kept from turn to turn.

use crate::failure::ensure;
use crate::pretrained::source::Source;
use crate::{ChatTemplate, GenerateOptions, Generation, Message, Role, Stop, TextGenerator, Token};
use railgrad::Result;
use railgrad::quant::Format;
use serde::Serialize;
use std::iter::FusedIterator;
use std::path::Path;
use std::sync::Arc;

/// A conversation with a language model.
///
/// ```no_run
/// use railgrad_models::{Chat, GenerateOptions};
///
/// let mut chat = Chat::from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")?.system("Be brief.");
/// for question in ["What is the capital of France?", "And of Italy?"] {
///     println!("{}", chat.say(question, GenerateOptions::new().max_tokens(100))?.into_text()?);
/// }
/// # Ok::<(), railgrad::Error>(())
/// ```
///
/// Each turn lays out all the messages by the template, but the model reads only the ids that follow
/// the longest prefix that it has read before. A chat borrows nothing, so it can go to another thread.
#[derive(Debug)]
pub struct Chat {
    /// The conversation so far. It may be changed between turns, as to drop the oldest ones.
    pub messages: Vec<Message>,
    /// What lays the messages out.
    pub template: ChatTemplate,
    generator: Arc<TextGenerator>,
    /// The last reply, finished or not, which has the cache.
    last: Option<Generation<'static>>,
}

impl Chat {
    /// An empty conversation with the model in a folder or a GGUF file, or of a name; see
    /// [Loading](crate#loading).
    ///
    /// # Errors
    /// Also if the model has no chat template.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load_or_gguf(
            model.as_ref(),
            |source| Self::new(&TextGenerator::load(source)?),
            |file| Self::new(&TextGenerator::of_gguf(file)?),
        )
    }

    /// An empty conversation, which shares the weights of a `generator` with any others.
    pub fn new(generator: &TextGenerator) -> Result<Self> {
        Self::with_template(generator, generator.tokenizer.chat_template()?)
    }

    /// The same, with a `template` in place of the model's own.
    pub fn with_template(generator: &TextGenerator, template: ChatTemplate) -> Result<Self> {
        Ok(Self { messages: Vec::new(), template, generator: generator.handle()?, last: None })
    }

    /// The same conversation, opened by these instructions in place of any others.
    #[must_use]
    pub fn system(mut self, text: impl Into<String>) -> Self {
        let old = self.messages.iter().take_while(|message| message.role == Role::System).count();
        self.messages.splice(..old, [Message::new(Role::System, text)]);
        self
    }

    /// The same, with a variable for the template, such as `enable_thinking`; see [`ChatTemplate::set`].
    #[must_use]
    pub fn variable(mut self, name: &str, value: impl Serialize) -> Self {
        self.template.set(name, value);
        self
    }

    /// The model and its tokenizer.
    pub fn generator(&self) -> &TextGenerator {
        &self.generator
    }

    /// [Quantises](railgrad::nn::Module::quantize) the weights, also for all that share them, and
    /// clears the cache.
    pub fn quantize(&mut self, format: Format) -> Result<()> {
        self.clear_cache();
        self.generator.model.handle().expect("it is a handle itself").quantize(format)
    }

    /// Frees the cache, so that the next turn reads all again. Do so after changing the weights.
    pub fn clear_cache(&mut self) {
        self.last = None;
    }

    /// The reply to what the user says. Both join the [`messages`](Self::messages) with the reply's last
    /// token, so a turn that fails or is dropped before that leaves them as they were.
    ///
    /// # Errors
    /// If the template refuses the conversation, that is past the context, or an option is out of range.
    pub fn say(&mut self, text: impl Into<String>, options: GenerateOptions) -> Result<Reply<'_>> {
        self.start(Some(Message::new(Role::User, text)), &options)
    }

    /// As [`say`](Self::say), but the reply is to the [`messages`](Self::messages) as they are.
    pub fn reply(&mut self, options: GenerateOptions) -> Result<Reply<'_>> {
        self.start(None, &options)
    }

    fn start(&mut self, question: Option<Message>, options: &GenerateOptions) -> Result<Reply<'_>> {
        let messages = [&self.messages, question.as_slice()].concat();
        let prompt = self.template.encode(&self.generator.tokenizer, &messages)?;
        let len = prompt.len();
        let context = self.generator.model.context();
        ensure!(len > 0, Value, "the chat template gives an empty prompt");
        ensure!(
            len <= context,
            Value,
            "the conversation is too long: its {len} tokens are past the model's context of {context}"
        );
        let generation = Generation::new(self.generator.clone(), &prompt, options)?;
        let generation = generation.replying_after(self.last.take());
        let mut reply = Reply {
            reused: generation.cached(),
            generation: self.last.insert(generation),
            generator: &self.generator,
            messages: &mut self.messages,
            question,
            streamed: String::new(),
        };
        reply.keep_if_finished().map(|()| reply)
    }
}

/// The model's turn in a [`Chat`]: an iterator over its tokens, the end token too.
#[derive(Debug)]
#[must_use = "no token is computed until it is asked for"]
pub struct Reply<'a> {
    generation: &'a mut Generation<'static>,
    generator: &'a TextGenerator,
    messages: &'a mut Vec<Message>,
    question: Option<Message>,
    streamed: String,
    reused: usize,
}

impl Reply<'_> {
    /// The ids of the whole conversation up to this reply.
    pub fn prompt_ids(&self) -> &[i64] {
        self.generation.prompt_ids()
    }

    /// How many of those were in the cache already.
    pub fn reused_tokens(&self) -> usize {
        self.reused
    }

    /// The ids that have been generated so far.
    pub fn new_ids(&self) -> &[i64] {
        self.generation.new_ids()
    }

    /// Why it ended, if it has.
    pub fn stop(&self) -> Option<Stop> {
        self.generation.stop()
    }

    /// The text of all tokens that are still to come.
    pub fn into_text(self) -> Result<String> {
        self.map(|token| Ok(token?.text)).collect()
    }

    fn keep_if_finished(&mut self) -> Result<()> {
        let text = match self.stop() {
            None | Some(Stop::Failed) => return Ok(()),
            Some(Stop::StopString) => std::mem::take(&mut self.streamed),
            // Where bytes make no character, this can differ from the stream, and is what transformers has.
            Some(_) => self.generator.tokenizer.decode(self.new_ids())?,
        };
        self.messages.extend(self.question.take());
        self.messages.push(Message::new(Role::Assistant, text));
        Ok(())
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Result<Token>> {
        Some(self.generation.next()?.and_then(|token| {
            self.streamed += &token.text;
            self.keep_if_finished().map(|()| token)
        }))
    }
}

impl FusedIterator for Reply<'_> {}
