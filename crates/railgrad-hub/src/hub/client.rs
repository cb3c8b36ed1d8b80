//! The requests that the hub answers.

use super::{Variables, is_on, is_word, retry};
use crate::failure::{ensure, error};
use railgrad::{Error, Result};
use serde_json::Value;
use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

/// The most redirects that are followed, as for a model that was renamed.
const MAX_REDIRECTS: usize = 10;

/// How long an answer, or the next bytes of one, may take by default.
const TIMEOUT_SECONDS: u32 = 10;

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    /// The endpoint in messages, without the password that it may have.
    title: String,
    token: Option<String>,
    /// For a question about a file, and for each read of a download.
    timeouts: [Duration; 2],
    pub shows_progress: bool,
    pub makes_symlinks: bool,
}

/// A file on the hub.
pub(super) struct Remote {
    /// The model and the file, for messages.
    pub title: String,
    url: String,
    /// What names its contents. That of a large file is their SHA-256.
    pub etag: String,
    pub size: u64,
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port that an address opens with.
fn origin(url: &str) -> &str {
    let host = url.find("://").map_or(0, |at| at + 3);
    &url[..url[host..].find(['/', '?', '#']).map_or(url.len(), |len| host + len)]
}

/// The address that the `response` for `url` redirects to, if it does.
fn redirection(url: &str, response: &Response<Body>) -> Option<String> {
    let target = header(response, "location").filter(|_| response.status().is_redirection())?;
    let base = if origin(target).contains("://") && !target.starts_with('/') {
        ""
    } else if target.starts_with("//") {
        &url[..url.find("//")?]
    } else if target.starts_with('/') {
        origin(url)
    } else {
        &url[..=url.split('?').next()?.rfind('/')?]
    };
    Some(format!("{base}{target}"))
}

/// Whether the CPU has the instructions without which the cryptography panics.
fn can_encrypt() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("adx")
        && is_x86_feature_detected!("aes")
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("pclmulqdq");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes")
        && std::arch::is_aarch64_feature_detected!("sha2");
}

impl Client {
    pub fn new(variables: Variables, token: Option<String>, proxy: Option<Proxy>) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls_graviola::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("railgrad-hub/", env!("CARGO_PKG_VERSION")));
        let timeout =
            |name| variables(name).and_then(|text| text.parse().ok()).unwrap_or(TIMEOUT_SECONDS);
        let endpoint = variables("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint = endpoint.trim_end_matches('/');
        Self {
            agent: config.build().into(),
            endpoint: endpoint.into(),
            title: endpoint.rsplit('@').next().unwrap_or(endpoint).into(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            timeouts: ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"]
                .map(|name| Duration::from_secs(timeout(name).into())),
            shows_progress: !is_on(variables, "HF_HUB_DISABLE_PROGRESS_BARS"),
            makes_symlinks: !is_on(variables, "HF_HUB_DISABLE_SYMLINKS"),
        }
    }

    /// Tells of progress, unless that is switched off.
    pub fn show(&self, text: fmt::Arguments) {
        if self.shows_progress {
            _ = io::stderr().write_fmt(text);
        }
    }

    /// Whether an address has the hub's scheme, host and port. No other is given the token.
    fn is_own(&self, url: &str) -> bool {
        origin(url).eq_ignore_ascii_case(origin(&self.endpoint))
    }

    /// One request, for the bytes from `start` on.
    fn send(&self, method: &Method, url: &str, start: u64) -> Result<Response<Body>, ureq::Error> {
        // Sizes and ranges are those of the file itself only if it is not compressed.
        let mut request =
            Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        if let Some(token) = self.token.as_ref().filter(|_| self.is_own(url)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let config = self.agent.configure_request(request.body(())?);
        let [whole, each] = self.timeouts.map(Some);
        let config = match *method {
            Method::HEAD => config.timeout_global(whole),
            _ => config.timeout_resolve(each).timeout_connect(each).timeout_per_read(each),
        };
        self.agent.run(config.build())
    }

    /// The answer for `url`, once the server is not busy, and the address that gave it. A question
    /// about a file is not followed to its storage, whose headers are not the hub's.
    fn ask(&self, method: Method, mut url: String, start: u64) -> Result<(String, Response<Body>)> {
        let hub = &self.title;
        for _ in 0..=MAX_REDIRECTS {
            ensure!(
                can_encrypt() || !url.starts_with("https:"),
                Unsupported,
                "this CPU lacks the instructions that downloads need; fetch the model another way, and give its folder"
            );
            let announce = |status, wait: Duration| {
                self.show(format_args!("{hub} answers {status}; trying again in {wait:.1?}\n"));
            };
            let response = retry::while_busy(|| self.send(&method, &url, start), announce)
                .map_err(|cause| {
                    error!(Io, "the network gives no connection to {hub} ({cause})")
                })?;
            let is_stored =
                |target: &str| !self.is_own(target) || header(&response, "x-linked-size").is_some();
            match redirection(&url, &response) {
                Some(target) if method != Method::HEAD || !is_stored(&target) => url = target,
                _ => return Ok((url, response)),
            }
        }
        Err(error!(Io, "{hub} redirects without end"))
    }

    fn head(&self, model: &str, revision: &str, file: &str) -> Result<(String, Response<Body>)> {
        let revision = revision.replace('/', "%2F");
        self.ask(Method::HEAD, format!("{}/{model}/resolve/{revision}/{file}", self.endpoint), 0)
    }

    /// What the hub tells of a revision of a model, if it does: its commit and its files, among others.
    fn description(&self, model: &str, revision: &str) -> Option<Value> {
        let revision = revision.replace('/', "%2F");
        let url = format!("{}/api/models/{model}/revision/{revision}", self.endpoint);
        let (_, response) = self.ask(Method::GET, url, 0).ok()?;
        serde_json::from_slice(&response.into_body().read_to_vec().ok()?).ok()
    }

    /// The hub's list of a commit's files, which is empty if it gives none.
    pub fn names(&self, model: &str, commit: &str) -> Vec<String> {
        let info = self.description(model, commit).unwrap_or_default();
        let files = info["siblings"].as_array().filter(|_| info["sha"] == commit);
        let names = files.into_iter().flatten().filter_map(|file| file["rfilename"].as_str());
        names.map(String::from).collect()
    }

    /// Whether the hub gives its list of a commit's files, and `file` is not in it.
    fn is_unlisted(&self, model: &str, commit: &str, file: &str) -> bool {
        let names = self.names(model, commit);
        !names.is_empty() && names.iter().all(|name| name != file)
    }

    /// Checks the answer about something that is known to exist, or whose model is.
    fn check(&self, status: StatusCode, what: &str) -> Result<()> {
        let endpoint = &self.title;
        match status.as_u16() {
            200..=399 => Ok(()),
            401 | 403 => Err(error!(
                Io,
                "the model exists, but {endpoint} refuses to give {what} ({status}); if it is gated, accept its terms and set HF_TOKEN"
            )),
            _ => Err(error!(Io, "{endpoint} answers {status} for {what}; try again later")),
        }
    }

    /// A header that becomes the name of a file in the cache.
    fn word(&self, response: &Response<Body>, names: &[&str]) -> Result<String> {
        let value = names.iter().find_map(|name| header(response, name));
        let word = value
            .map(|value| value.trim_start_matches("W/").trim_matches('"'))
            .filter(|word| is_word(word));
        word.map(String::from).ok_or_else(|| self.no_hub(names[0]))
    }

    fn no_hub(&self, header: &str) -> Error {
        error!(Io, "{} does not answer as the hub does: it gives no valid `{header}`", self.title)
    }

    /// The commit that a revision of a model is at.
    pub fn commit(&self, model: &str, revision: &str) -> Result<String> {
        let (_, response) = self.head(model, revision, "config.json")?;
        let status = response.status();
        let is_missing = status == StatusCode::NOT_FOUND;
        // The hub also tells the commit where it is only the file that is missing. Some mirrors tell
        // it only in the model's description.
        if is_missing && header(&response, "x-repo-commit").is_some() {
            return self.word(&response, &["x-repo-commit"]);
        }
        let described = is_missing.then(|| self.description(model, revision)).flatten();
        if let Some(commit) = described.unwrap_or_default()["sha"].as_str().filter(|it| is_word(it))
        {
            return Ok(commit.into());
        }
        let code = header(&response, "x-error-code");
        let endpoint = &self.title;
        ensure!(
            code != Some("RevisionNotFound"),
            Io,
            "the model exists at {endpoint}, but has no revision `{revision}`"
        );
        ensure!(
            code == Some("GatedRepo") || ![401, 403, 404].contains(&status.as_u16()),
            Io,
            "a model of that name was not found at {endpoint} ({status}); check the name, or set HF_TOKEN if the model is private or gated"
        );
        self.check(status, model)?;
        self.word(&response, &["x-repo-commit"])
    }

    /// A file of a model, if it has one of that name.
    pub fn find(&self, model: &str, commit: &str, file: &str) -> Result<Option<Remote>> {
        ensure!(
            file.split('/').all(is_word),
            Unsupported,
            "cannot download a file with the name {file:?}"
        );
        let (url, response) = self.head(model, commit, file)?;
        let title = format!("{model}/{file}");
        if response.status() == StatusCode::NOT_FOUND {
            // Any proxy can answer 404, and the cache remembers an absence for good. Some mirrors drop
            // the hub's code, and then its list of files has to say so.
            let code = header(&response, "x-error-code");
            ensure!(
                code.map_or_else(
                    || self.is_unlisted(model, commit, file),
                    |it| it == "EntryNotFound"
                ),
                Io,
                "{} answers 404 for {title} without saying that the model lacks it (`X-Error-Code: EntryNotFound`); try again, or check the proxy",
                self.title
            );
            return Ok(None);
        }
        self.check(response.status(), &title)?;
        let own_size =
            header(&response, "content-length").filter(|_| response.status().is_success());
        let size =
            header(&response, "x-linked-size").or(own_size).and_then(|size| size.parse().ok());
        let size = size.ok_or_else(|| self.no_hub("content-length"))?;
        Ok(Some(Remote {
            title,
            url,
            etag: self.word(&response, &["x-linked-etag", "etag"])?,
            size,
        }))
    }

    /// The answer to a request for a file's bytes from `start` on. It is an error if there is none.
    pub fn request(&self, remote: &Remote, start: u64) -> Result<Response<Body>> {
        Ok(self.ask(Method::GET, remote.url.clone(), start)?.1)
    }

    /// The bytes in that answer: from `start` on, or from the first if the server cannot skip; it says which.
    pub fn read(
        &self,
        remote: &Remote,
        start: u64,
        response: Response<Body>,
    ) -> Result<(u64, impl Read + use<>)> {
        self.check(response.status(), &remote.title)?;
        let skips = response.status() == StatusCode::PARTIAL_CONTENT;
        if skips
            && !header(&response, "content-range")
                .is_some_and(|range| range.starts_with(&format!("bytes {start}-")))
        {
            return Err(self.no_hub("content-range"));
        }
        Ok((if skips { start } else { 0 }, response.into_body().into_reader()))
    }
}
