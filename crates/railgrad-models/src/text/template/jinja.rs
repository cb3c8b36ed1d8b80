//! Runs a template on minijinja, with transformers' dialect, and with the bounds that outside data needs.

use super::json::to_json;
use crate::failure::{ensure, error};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use railgrad::Result;
use std::fmt;
use std::sync::Arc;

/// The longest conversation and the longest prompt: about a million tokens.
pub(super) const MAX_TEXT_BYTES: usize = 1 << 22;

/// The work that a template may do. One unit is an instruction or 64 bytes of data, so this bounds its
/// memory too. It is enough for many thousands of messages.
const FUEL: u64 = 1 << 22;

/// The longest template. Its compiled form is many times larger.
const MAX_SOURCE_BYTES: usize = 1 << 18;

const NAME: &str = "template";

#[derive(Clone)]
pub(super) struct Program {
    environment: Arc<Environment<'static>>,
    source: Arc<str>,
}

/// What a template gave to `raise_exception`.
#[derive(Debug)]
struct Raised(String);

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Raised {}

impl Program {
    pub fn compile(source: &str) -> Result<Self> {
        ensure!(
            source.len() <= MAX_SOURCE_BYTES,
            Format,
            "the chat template has {} bytes, and at most {MAX_SOURCE_BYTES} are read",
            source.len()
        );
        let source =
            source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let source = without_generation_tags(&source);
        let compile = || {
            let mut environment = Environment::new();
            let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
            environment.set_syntax(syntax);
            environment.set_auto_escape_callback(|_| AutoEscape::None);
            environment.set_fuel(Some(FUEL));
            environment
                .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
            environment.add_filter("tojson", to_json);
            environment.add_function("raise_exception", raise_exception);
            environment.add_function("strftime_now", strftime_now);
            environment.add_test("iterable", |x: &Value| !x.is_none() && x.try_iter().is_ok());
            environment.add_template_owned(NAME, source.clone()).map(|()| environment)
        };
        let environment =
            compile().map_err(|cause| error!(Format, "the chat template is invalid: {cause}"))?;
        Ok(Self { environment: Arc::new(environment), source: source.into() })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn run(&self, context: Value) -> Result<String> {
        let text =
            self.environment.get_template(NAME).and_then(|template| template.render(context));
        let text = text.map_err(explain)?;
        ensure!(
            text.len() <= MAX_TEXT_BYTES,
            Value,
            "the chat template's output is too long: {} bytes, of at most {MAX_TEXT_BYTES}",
            text.len()
        );
        Ok(text)
    }
}

fn explain(failure: Error) -> railgrad::Error {
    let first: &dyn std::error::Error = &failure;
    let mut causes = std::iter::successors(Some(first), |cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<Raised>()) {
        Some(reason) => error!(Value, "the chat template refuses the conversation: {reason}"),
        None if failure.kind() == ErrorKind::OutOfFuel => {
            error!(
                Value,
                "the chat template was stopped, since it takes too long or too much memory"
            )
        }
        None => error!(Value, "the chat template failed: {failure}"),
    }
}

fn raise_exception(reason: Value) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(reason.to_string())))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let invalid = |cause: String| Error::new(ErrorKind::InvalidOperation, cause);
    // A directive can be padded to 255 characters, before any fuel is charged for them.
    if format.len() > MAX_TEXT_BYTES / 256 {
        return Err(invalid("the format of a date is too long".into()));
    }
    jiff::fmt::strtime::format(format, &jiff::Zoned::now())
        .map_err(|cause| invalid(cause.to_string()))
}

/// `{% generation %}` only marks the replies for training, so it becomes a block that always runs.
fn without_generation_tags(source: &str) -> String {
    let mut parts = Vec::new();
    for (nth, part) in source.split("{%").enumerate() {
        let tag = part.split_once("%}").filter(|_| nth > 0).map(|(tag, _)| tag);
        parts.push(match tag.map(|tag| tag.trim_matches(['-', '+']).trim()) {
            Some("generation") => part.replacen("generation", "if true", 1),
            Some("endgeneration") => part.replacen("endgeneration", "endif", 1),
            _ => part.into(),
        });
    }
    parts.join("{%")
}
