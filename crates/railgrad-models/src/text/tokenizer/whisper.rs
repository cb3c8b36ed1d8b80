//! The tokens that tell Whisper what to do, and the names of its languages.

use super::failed;
use crate::pretrained::config::Config;
use railgrad::Result;
use tokenizers::processors::template::TemplateProcessing;

/// Each language's code, and then its names in English.
const LANGUAGES: &str = "\
    af=afrikaans, am=amharic, ar=arabic, as=assamese, az=azerbaijani, ba=bashkir, be=belarusian, \
    bg=bulgarian, bn=bengali, bo=tibetan, br=breton, bs=bosnian, ca=catalan=valencian, cs=czech, \
    cy=welsh, da=danish, de=german, el=greek, en=english, es=spanish=castilian, et=estonian, \
    eu=basque, fa=persian, fi=finnish, fo=faroese, fr=french, gl=galician, gu=gujarati, \
    ha=hausa, haw=hawaiian, he=hebrew, hi=hindi, hr=croatian, ht=haitian creole=haitian, \
    hu=hungarian, hy=armenian, id=indonesian, is=icelandic, it=italian, ja=japanese, \
    jw=javanese, ka=georgian, kk=kazakh, km=khmer, kn=kannada, ko=korean, la=latin, \
    lb=luxembourgish=letzeburgesch, ln=lingala, lo=lao, lt=lithuanian, lv=latvian, mg=malagasy, \
    mi=maori, mk=macedonian, ml=malayalam, mn=mongolian, mr=marathi, ms=malay, mt=maltese, \
    my=myanmar=burmese, ne=nepali, nl=dutch=flemish, nn=nynorsk, no=norwegian, oc=occitan, \
    pa=punjabi=panjabi, pl=polish, ps=pashto=pushto, pt=portuguese, \
    ro=romanian=moldavian=moldovan, ru=russian, sa=sanskrit, sd=sindhi, si=sinhala=sinhalese, \
    sk=slovak, sl=slovenian, sn=shona, so=somali, sq=albanian, sr=serbian, su=sundanese, \
    sv=swedish, sw=swahili, ta=tamil, te=telugu, tg=tajik, th=thai, tk=turkmen, tl=tagalog, \
    tr=turkish, tt=tatar, uk=ukrainian, ur=urdu, uz=uzbek, vi=vietnamese, yi=yiddish, yo=yoruba, \
    yue=cantonese, zh=chinese=mandarin";

/// The codes of all languages that some Whisper has.
pub(crate) fn language_codes() -> impl Iterator<Item = &'static str> {
    LANGUAGES.split(", ").filter_map(|entry| entry.split('=').next())
}

/// The code of a `language` that is given as `es`, `Spanish` or `<|es|>`. An unknown one stands for
/// itself, since a tuned model may have a token for it.
pub(crate) fn language_code(language: &str) -> String {
    let given = language.trim().trim_start_matches("<|").trim_end_matches("|>").to_lowercase();
    let is_named = |entry: &str| entry.split('=').any(|name| name == given);
    let found = LANGUAGES.split(", ").zip(language_codes()).find(|&(entry, _)| is_named(entry));
    found.map_or(given, |(_, code)| code.into())
}

/// What surrounds a transcript: the language and the task, if the `config` names those, and an end.
pub(super) fn template(
    tokenizer: &tokenizers::Tokenizer,
    config: &mut Config,
    end: String,
) -> Result<TemplateProcessing> {
    let prompt = [
        Some("startoftranscript".into()),
        config.optional::<String>("language")?.map(|language| language_code(&language)),
        config.optional("task")?,
        (!config.get("predict_timestamps", false)?).then(|| "notimestamps".into()),
    ];
    let prompt: Vec<_> = prompt.iter().flatten().map(|name| format!("<|{name}|>")).collect();
    let numbered = prompt.iter().chain([&end]).map(|text| match tokenizer.token_to_id(text) {
        Some(id) => Ok((text.clone(), id)),
        None => Err(failed(format_args!("it has no token {text:?}"))),
    });
    let tokens = numbered.collect::<Result<Vec<_>>>()?;
    let prompt = prompt.join(" ");
    let mut builder = TemplateProcessing::builder();
    let builder = builder.try_single(format!("{prompt} $A {end}")).map_err(failed)?;
    let builder = builder.try_pair(format!("{prompt} $A $B:1 {end}:1")).map_err(failed)?;
    builder.special_tokens(tokens).build().map_err(failed)
}
