//! The requests that the hub answers.

use super::{Variables, is_on, is_word};
use crate::failure::{ensure, error};
use railgrad::{Error, Result};
use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy, RequestBuilder};

/// The most redirects that are followed within the hub, as for a model that was renamed.
const MAX_REDIRECTS: usize = 5;

/// How long an answer, or the next bytes of one, may take by default.
const TIMEOUT_SECONDS: u32 = 10;

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    /// For a question about a file, and for each read of a download.
    timeouts: [Duration; 2],
    pub shows_progress: bool,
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

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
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
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("railgrad-models/", env!("CARGO_PKG_VERSION")));
        let timeout =
            |name| variables(name).and_then(|text| text.parse().ok()).unwrap_or(TIMEOUT_SECONDS);
        let endpoint = variables("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').into(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            timeouts: ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"]
                .map(|name| Duration::from_secs(timeout(name).into())),
            shows_progress: !is_on(variables, "HF_HUB_DISABLE_PROGRESS_BARS"),
        }
    }

    fn with_headers<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        // Sizes and ranges are those of the file itself only if it is not compressed.
        let request = request.header("accept-encoding", "identity");
        self.token.iter().fold(request, |request, token| {
            request.header("authorization", format!("Bearer {token}"))
        })
    }

    fn unreachable(&self, cause: impl Display) -> Error {
        error!(Io, "the network gives no connection to {} ({cause})", self.endpoint)
    }

    /// The hub's own headers for a file, and the address that gave them. A redirect to another
    /// server is not followed: that one's headers describe its storage.
    fn head(&self, model: &str, revision: &str, file: &str) -> Result<(String, Response<Body>)> {
        ensure!(
            can_encrypt() || !self.endpoint.starts_with("https:"),
            Unsupported,
            "this CPU lacks the instructions that downloads need; fetch the model another way, and give its folder"
        );
        let revision = revision.replace('/', "%2F");
        let mut url = format!("{}/{model}/resolve/{revision}/{file}", self.endpoint);
        let origin = url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        for _ in 0..=MAX_REDIRECTS {
            let request = self.with_headers(self.agent.head(&url)).config();
            let request = request.max_redirects(0).timeout_global(Some(self.timeouts[0])).build();
            let response = request.call().map_err(|cause| self.unreachable(cause))?;
            let target = header(&response, "location")
                .map(|target| target.strip_prefix(&origin).unwrap_or(target));
            match target
                .filter(|target| target.starts_with('/') && response.status().is_redirection())
            {
                Some(path) if header(&response, "x-linked-size").is_none() => {
                    url = format!("{origin}{path}")
                }
                _ => return Ok((url, response)),
            }
        }
        Err(error!(Io, "{} redirects without end", self.endpoint))
    }

    fn check(&self, status: StatusCode, what: &str) -> Result<()> {
        let endpoint = &self.endpoint;
        match status.as_u16() {
            200..=399 => Ok(()),
            401 | 403 | 404 => Err(error!(
                Io,
                "{what} was not found at {endpoint} ({status}); check the name, or set HF_TOKEN if the model is private or gated"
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
        error!(
            Io,
            "{} does not answer as the hub does: it gives no valid `{header}`", self.endpoint
        )
    }

    /// The commit that a revision of a model is at.
    pub fn commit(&self, model: &str, revision: &str) -> Result<String> {
        let (_, response) = self.head(model, revision, "config.json")?;
        // The hub also tells the commit where it is only the file that is missing.
        if response.status() != StatusCode::NOT_FOUND
            || header(&response, "x-repo-commit").is_none()
        {
            self.check(response.status(), "a model of that name")?;
        }
        self.word(&response, &["x-repo-commit"])
    }

    /// A file of a model, if it has one of that name.
    pub fn find(&self, model: &str, commit: &str, file: &str) -> Result<Option<Remote>> {
        ensure!(
            file.split('/').all(is_word),
            Unsupported,
            "cannot download a file with the name {file:?}"
        );
        let ((url, response), title) = (self.head(model, commit, file)?, format!("{model}/{file}"));
        if response.status() == StatusCode::NOT_FOUND {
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

    /// The bytes of a file from `start` on, or from the first if the server cannot skip; it says which.
    pub fn read(&self, remote: &Remote, start: u64) -> Result<(u64, impl Read + use<>)> {
        let (mut request, timeout) =
            (self.with_headers(self.agent.get(&remote.url)), Some(self.timeouts[1]));
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let request = request
            .config()
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout);
        let response = request.build().call().map_err(|cause| self.unreachable(cause))?;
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
