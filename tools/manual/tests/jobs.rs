//! The code in the table of jobs in `docs/models.md`, which is no block and so no doc test.

use railgrad::Result;
use railgrad_models::*;

#[expect(dead_code, reason = "it needs published models, so it is only compiled")]
fn jobs(name: &str) -> Result<()> {
    let mut chat = Chat::from_pretrained(name)?;
    let reply = chat.say("Where is Plzeň?", GenerateOptions::new())?;
    println!("{}", reply.into_text()?);

    let generator = TextGenerator::from_pretrained(name)?;
    let options = GenerateOptions::new().max_tokens(24);
    println!("{}", generator.generate("A tensor is", options)?.into_text()?);

    let encoder = SentenceEncoder::from_pretrained(name)?;
    let embeddings = encoder.embed(&["A night train", "A sleeper car"])?;
    println!("{}", embeddings.matmul(&embeddings.t()));

    let reranker = Reranker::from_pretrained(name)?;
    let ranking = reranker.rerank("tunnels", &["Rye bread", "The Gotthard"])?;
    println!("{}", ranking[0].index);

    let classifier = TextClassifier::from_pretrained(name)?;
    let labels = classifier.classify(&["A wonderful journey!"])?;
    println!("{:?}", labels[0][0]);

    let tagger = Tagger::from_pretrained(name)?;
    let entities = tagger.tag("Antonín Dvořák left Plzeň for New York.")?;
    println!("{entities:?}");

    let answerer = QuestionAnswerer::from_pretrained(name)?;
    let answer = answerer.answer("When did it open?", "It opened in 1904.")?;
    println!("{}", answer.text);

    let transcriber = Transcriber::from_pretrained(name)?;
    let transcript = transcriber.transcribe("talk.mp3")?;
    println!("{}", transcript.text);

    let classifier = ImageClassifier::from_pretrained(name)?;
    let image = classifier.prepare("photo.jpg")?;
    println!("{:?}", classifier.classify(&image, 5));

    let encoder = ImageEncoder::from_pretrained(name)?;
    let embeddings = encoder.embed(&["cat.jpg", "dog.png"])?;
    println!("{}", embeddings.cosine_similarity(&embeddings.narrow(0, 0, 1), 1));
    Ok(())
}

#[test]
fn each_job_is_three_lines_that_are_compiled_here() {
    let page = include_str!("../../../docs/models.md");
    let rows: Vec<_> = page.lines().filter(|line| line.contains("`<br>`")).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let cell = row.trim_end_matches(" |").rsplit(" | ").next().unwrap();
        let lines: Vec<_> = cell.split("<br>").map(|line| line.trim_matches('`')).collect();
        assert_eq!(lines.len(), 3, "{row}");
        for line in lines {
            assert!(include_str!("jobs.rs").contains(line), "this is not compiled: {line}");
        }
    }
}
