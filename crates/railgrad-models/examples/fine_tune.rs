//! Fine-tunes a published model on one sample, and saves it for railgrad and for Python.

mod shared;

use clap::{Parser, Subcommand};
use railgrad::Result;
use railgrad::prelude::*;
use railgrad_models::{ImageClassifier, SentenceEncoder, TextClassifier, TextGenerator};
use serde_json::json;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

/// Takes a few steps of AdamW on one sample, and prints the losses.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long)]
    model: PathBuf,
    /// The number of steps.
    #[arg(long, default_value_t = 3)]
    steps: usize,
    /// The learning rate.
    #[arg(long, default_value_t = 1e-5)]
    rate: f64,
    /// Casts the model to f32 first, which changes nothing: `train()` widens it anyway.
    #[arg(long)]
    f32: bool,
    /// Saves the tuned model in this folder.
    #[arg(long)]
    save: Option<PathBuf>,
    /// Prints one JSON object.
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Teaches a language model a text.
    Text { text: String },
    /// Brings the embeddings of two sentences together.
    Pair { first: String, second: String },
    /// Gives an encoder a new head for these labels, and teaches it that a text has the first.
    Label {
        text: String,
        #[arg(num_args = 2.., required = true)]
        labels: Vec<String>,
    },
    /// Gives a ResNet a new head of so many classes, and teaches it the class of an image.
    Image {
        file: PathBuf,
        #[arg(long)]
        class: u16,
        #[arg(long)]
        classes: u16,
    },
}

impl Arguments {
    /// The loss before each step, and that of the tuned model in evaluation mode.
    fn tune<M: Module>(
        &self,
        model: &mut M,
        loss_of: impl Fn(&M) -> Result<Tensor>,
    ) -> Result<(Vec<f32>, f32)> {
        if self.f32 {
            model.to_dtype(DType::F32);
        }
        let mut optimizer = optim::AdamW::new(model.parameters(), self.rate);
        let mut losses = Vec::new();
        for _ in 0..self.steps {
            model.train();
            optimizer.zero_grad();
            let loss = loss_of(model)?;
            loss.backward(None);
            optimizer.step();
            losses.push(loss.value());
        }
        model.eval();
        Ok((losses, no_grad(|| loss_of(model))?.value()))
    }
}

fn run(arguments: Arguments) -> shared::Outcome {
    let Arguments { model, save, .. } = &arguments;
    let (losses, loss) = match &arguments.task {
        Task::Text { text } => {
            let mut generator = TextGenerator::from_pretrained(model)?;
            let ids = generator.tokenizer.encode_with_special_tokens(text)?;
            if !(2..=generator.model.context()).contains(&ids.len()) {
                return Err("the text must have two tokens or more, and fit the context".into());
            }
            let ids = Tensor::from_slice(&ids, [ids.len()])?;
            let losses = arguments.tune(&mut generator.model, |model| {
                let logits = model.forward(&ids.slice(s![NewAxis, ..-1]));
                Ok(logits.squeeze_dims(0).cross_entropy(&ids.slice(s![1..])))
            })?;
            save.iter().try_for_each(|folder| generator.save_pretrained(folder))?;
            losses
        }
        Task::Pair { first, second } => {
            let mut encoder = SentenceEncoder::from_pretrained(model)?;
            let losses = arguments.tune(&mut encoder, |encoder| {
                let pair = encoder.embed(&[first, second])?;
                Ok(1.0 - pair.select(0, 0).cosine_similarity(&pair.select(0, 1), 0))
            })?;
            save.iter().try_for_each(|folder| encoder.save_pretrained(folder))?;
            losses
        }
        Task::Label { text, labels } => {
            let mut classifier = TextClassifier::with_new_head(model, labels)?;
            let losses = arguments.tune(&mut classifier, |classifier| {
                Ok(classifier.logits(&[text])?.cross_entropy(&Tensor::from([0])))
            })?;
            save.iter().try_for_each(|folder| classifier.save_pretrained(folder))?;
            losses
        }
        Task::Image { file, class, classes } => {
            if class >= classes {
                return Err("--class must be below --classes".into());
            }
            let mut classifier = ImageClassifier::from_pretrained(model)?;
            let features = classifier.model.head.weight.get().dim_size(1);
            classifier.model.head = nn::Linear::new(features, usize::from(*classes));
            // With its mirror image, since batch norms need more than one.
            let image = classifier.prepare(file)?;
            let images = Tensor::stack(&[&image, &image.flip(2)], 0);
            let targets = Tensor::from([i64::from(*class); 2]);
            let losses = arguments.tune(&mut classifier.model, |model| {
                Ok(model.forward(&images).cross_entropy(&targets))
            })?;
            save.iter().try_for_each(|folder| classifier.save_pretrained(folder))?;
            losses
        }
    };
    Ok(match arguments.json {
        true => writeln!(stdout(), "{}", json!({"losses": losses, "loss": loss})),
        false => writeln!(stdout(), "the losses were {losses:.4?}, and it is now {loss:.4}"),
    }?)
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
