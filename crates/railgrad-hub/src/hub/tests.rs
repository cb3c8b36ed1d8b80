//! Downloads from a hub on loopback, which can fail in the ways that a network does.

use super::Hub;
use railgrad::Result;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};
use tempfile::TempDir;

const LEN: usize = 10_000;
const WEIGHTS: &str = "part/model.bin";

#[derive(Default)]
struct State {
    /// Each has a commit, and weights, of its own.
    version: u8,
    is_down: bool,
    /// The bytes that it sends of one answer, and of all, before it breaks the connection.
    per_answer: Option<usize>,
    budget: Option<usize>,
    ignores_ranges: bool,
    damages: bool,
    /// The token that it asks for.
    token: Option<&'static str>,
    /// The answers that it gives first, each once, to a request whose line has that text.
    faults: Vec<(&'static str, String)>,
    /// Whether its 404 lacks the hub's code, as that of some mirrors does, and it lists its files.
    is_mirror: bool,
    /// The server that has its large files, if that is another.
    storage: String,
    requests: usize,
    requests_with_token: usize,
    sent: usize,
}

fn weights(version: u8) -> Vec<u8> {
    (0..LEN).map(|i| (i % 251) as u8 ^ version).collect()
}

fn commit(version: u8) -> String {
    format!("{version:040}")
}

impl State {
    /// Answers as the hub does: an old name and a large file are both redirected.
    fn answer(&mut self, mut stream: &TcpStream) -> Option<()> {
        let lines: Vec<_> = BufReader::new(stream)
            .lines()
            .map_while(|line| line.ok().filter(|line| !line.is_empty()))
            .collect();
        let headers: BTreeMap<_, _> =
            lines.iter().filter_map(|line| line.split_once(": ")).collect();
        let (method, path) = lines.first()?.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
        self.requests += 1;
        (!self.is_down).then_some(())?;
        let mut body = weights(self.version);
        let commit = commit(self.version);
        let hash: String = Sha256::digest(&body).iter().map(|byte| format!("{byte:02x}")).collect();
        let file = path.strip_prefix("/owner/name/resolve/").and_then(|rest| rest.split_once('/'));
        let is_allowed = self
            .token
            .is_none_or(|token| headers.get("authorization") == Some(&&*format!("Bearer {token}")));
        let start = headers
            .get("range")
            .filter(|_| !self.ignores_ranges)
            .and_then(|range| range[6..range.len() - 1].parse().ok());
        self.requests_with_token += usize::from(headers.contains_key("authorization"));
        let fault = self.faults.iter().position(|(text, _)| lines[0].contains(text));
        let listed = path.strip_prefix("/api/models/owner/name/revision/");
        let is_listing = self.is_mirror && listed.is_some_and(|it| it == commit || it == "main");
        let listing = json!({"sha": commit, "siblings": [{"rfilename": WEIGHTS}]}).to_string();
        let storage = &self.storage;
        let status = match (file, start) {
            _ if fault.is_some() => self.faults.remove(fault?).1,
            _ if is_listing => "200 OK".into(),
            (Some(_), _) if !is_allowed => "401 Unauthorized".into(),
            (Some((_, "config.json")), _) => format!("200 OK\r\nx-repo-commit: {commit}"),
            (Some((_, WEIGHTS)), _) => format!(
                "302 Found\r\nlocation: {storage}/storage\r\nx-linked-size: {LEN}\r\nx-linked-etag: \"{hash}\""
            ),
            (Some(_), _) if self.is_mirror => "404 Not Found".into(),
            (Some(_), _) => "404 Not Found\r\nx-error-code: EntryNotFound".into(),
            _ if path.starts_with("/old/") => {
                format!("307 Moved\r\nlocation: {}", path.replace("/old/", "/owner/name/"))
            }
            _ if path != "/storage" => "401 Unauthorized".into(),
            (_, Some(start)) => {
                format!("206 Partial\r\ncontent-range: bytes {start}-{}/{LEN}", LEN - 1)
            }
            (_, None) => "200 OK".into(),
        };
        body[LEN - 1] ^= u8::from(self.damages);
        let body = match (method, path) {
            ("GET", "/storage") if fault.is_none() => &body[start.unwrap_or(0)..],
            _ if is_listing => listing.as_bytes(),
            _ => &[],
        };
        write!(
            stream,
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        )
        .ok()?;
        let len = body
            .len()
            .min(self.per_answer.unwrap_or(LEN))
            .min(self.budget.map_or(LEN, |budget| budget - self.sent));
        self.sent += len;
        stream.write_all(&body[..len]).ok()
    }
}

struct Mock {
    endpoint: String,
    state: Arc<Mutex<State>>,
    home: TempDir,
}

impl Mock {
    fn new(state: State) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(state));
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let shared = state.clone();
        thread::spawn(move || {
            listener
                .incoming()
                .for_each(|stream| _ = shared.lock().unwrap().answer(&stream.unwrap()))
        });
        Self { endpoint, state, home: tempfile::tempdir().unwrap() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A client of it, with `more` variables.
    fn client(&self, more: &[(&str, &str)]) -> Hub {
        let home = self.home.path().to_str().unwrap();
        let own = [
            ("HF_ENDPOINT", &*self.endpoint),
            ("HF_HOME", home),
            ("HF_HUB_DISABLE_PROGRESS_BARS", "1"),
        ];
        let variables = |name: &str| {
            own.iter().chain(more).find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        Hub::new(&variables, None).unwrap()
    }

    /// The first of the `files` that the `model` has.
    fn fetch_with(&self, model: &str, files: &[&str], more: &[(&str, &str)]) -> Result<Vec<u8>> {
        self.client(more).load(model, |source| Ok(fs::read(source.first_of(files)?.unwrap().1)?))
    }

    fn fetch(&self) -> Result<Vec<u8>> {
        self.fetch_with("owner/name", &["absent.json", WEIGHTS], &[])
    }
}

#[track_caller]
fn assert_fails(result: Result<Vec<u8>>, words: &str) {
    let error = result.map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_download_lands_in_pythons_layout_and_is_not_repeated() {
    let hub = Mock::new(State::default());
    assert_eq!(hub.fetch().unwrap(), weights(0));
    let folder = hub.home.path().join("hub/models--owner--name");
    assert_eq!(fs::read_to_string(folder.join("refs/main")).unwrap(), commit(0));
    assert_eq!(
        fs::read(folder.join("snapshots").join(commit(0)).join(WEIGHTS)).unwrap(),
        weights(0)
    );
    assert!(folder.join(".no_exist").join(commit(0)).join("absent.json").is_file());
    assert_eq!(fs::read_dir(folder.join("blobs")).unwrap().count(), 1);
    hub.state().requests = 0;
    assert_eq!(hub.fetch().unwrap(), weights(0));
    assert_eq!(hub.state().requests, 1);

    fs::remove_dir_all(folder.join("blobs")).unwrap();
    assert_eq!(hub.fetch().unwrap(), weights(0));
}

#[test]
fn the_cache_serves_offline_but_guesses_nothing() {
    let hub = Mock::new(State { is_down: true, ..State::default() });
    let offline = [("HF_HUB_OFFLINE", "1")];
    assert_fails(hub.fetch(), "neither a folder nor in the cache: the network gives no connection");
    assert_fails(hub.fetch_with("owner/name", &[WEIGHTS], &offline), "HF_HUB_OFFLINE");
    hub.state().is_down = false;
    hub.fetch().unwrap();
    hub.state().is_down = true;
    assert_eq!(hub.fetch().unwrap(), weights(0));
    assert_fails(
        hub.fetch_with("owner/name", &["modules.json"], &[]),
        "the cache has no modules.json",
    );
    hub.state().requests = 0;
    for model in ["owner/name".into(), format!("owner/name@{}", commit(0))] {
        assert_eq!(hub.fetch_with(&model, &[WEIGHTS], &offline).unwrap(), weights(0));
    }
    assert_eq!(hub.state().requests, 0);
}

#[test]
fn pythons_list_of_files_tells_offline_which_are_absent() {
    let hub = Mock::new(State::default());
    hub.fetch().unwrap();
    hub.state().is_down = true;
    let tree = hub.home.path().join(format!("hub/models--owner--name/trees/{}.json", commit(0)));
    super::replace(&tree, &br#"{"format_version": 1, "files": {"b.json": {}}}"#[..]).unwrap();
    assert_fails(
        hub.fetch_with("owner/name", &["a.json", "b.json"], &[]),
        "the cache has no b.json",
    );
}

#[test]
fn a_broken_connection_is_resumed_at_once() {
    let hub = Mock::new(State { per_answer: Some(LEN / 7), ..State::default() });
    assert_eq!(hub.fetch().unwrap(), weights(0));
    assert_eq!(hub.state().sent, LEN);
}

#[test]
fn an_interrupted_download_is_resumed_or_restarted_by_the_next() {
    for (ignores_ranges, sent) in [(false, LEN), (true, 3000 + LEN)] {
        let hub = Mock::new(State { budget: Some(3000), ..State::default() });
        assert_fails(hub.fetch(), "the next try resumes after 3000 of 10000 bytes");
        *hub.state() = State { ignores_ranges, sent: 3000, ..State::default() };
        assert_eq!(hub.fetch().unwrap(), weights(0));
        assert_eq!(hub.state().sent, sent);
    }
    let endless =
        Mock::new(State { per_answer: Some(100), ignores_ranges: true, ..State::default() });
    assert_fails(endless.fetch(), "the connection broke");
}

#[test]
fn an_interrupted_update_leaves_the_old_model() {
    let hub = Mock::new(State::default());
    hub.fetch().unwrap();
    *hub.state() = State { version: 1, budget: Some(5), ..State::default() };
    assert_fails(hub.fetch(), "cannot download owner/name/part/model.bin");
    hub.state().is_down = true;
    assert_eq!(hub.fetch().unwrap(), weights(0));
    *hub.state() = State { version: 1, ..State::default() };
    assert_eq!(hub.fetch().unwrap(), weights(1));
}

#[test]
fn a_damaged_download_is_not_kept() {
    let hub = Mock::new(State { damages: true, ..State::default() });
    assert_fails(hub.fetch(), "checksum is wrong");
    hub.state().damages = false;
    assert_eq!(hub.fetch().unwrap(), weights(0));
}

#[test]
fn downloads_at_the_same_time_share_one() {
    let hub = Mock::new(State { per_answer: Some(LEN / 20), ..State::default() });
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(hub.fetch().unwrap(), weights(0))))
    });
    assert_eq!(hub.state().sent, LEN);
}

#[test]
fn names_tokens_and_the_caches_place_are_honoured() {
    let hub = Mock::new(State { token: Some("secret"), ..State::default() });
    assert_fails(hub.fetch(), "set HF_TOKEN");
    let cache = tempfile::tempdir().unwrap();
    let variables = [("HF_TOKEN", "secret"), ("HF_HUB_CACHE", cache.path().to_str().unwrap())];
    assert_eq!(hub.fetch_with("old@v1", &[WEIGHTS], &variables).unwrap(), weights(0));
    assert!(cache.path().join("models--old/refs/v1").is_file());
    fs::write(hub.home.path().join("token"), "secret\n").unwrap();
    assert_eq!(hub.fetch().unwrap(), weights(0));

    assert_fails(
        hub.fetch_with("owner/unknown", &[WEIGHTS], &[]),
        "a model of that name was not found",
    );
    for name in ["", "./name", "/name", "a/b/c", "a b", "owner/name@../main"] {
        assert_fails(hub.fetch_with(name, &[WEIGHTS], &[]), "not a model's name");
    }
}

#[test]
fn a_name_with_a_file_gives_that_and_those_beside_it() {
    let hub = Mock::new(State { is_mirror: true, ..State::default() });
    let fetch = |model: &str, more: &[(&str, &str)]| {
        hub.client(more).load(model, |source| Ok(fs::read(source.named_file()?)?))
    };
    assert_eq!(fetch("owner/name/part/model.bin", &[]).unwrap(), weights(0));
    let pinned = format!("owner/name/part/model.bin@{}", commit(0));
    assert_eq!(fetch(&pinned, &[("HF_HUB_OFFLINE", "1")]).unwrap(), weights(0));
    let beside = hub.fetch_with("owner/name/part/graph.onnx", &["./model.bin"], &[]);
    assert_eq!(beside.unwrap(), weights(0));
    assert_fails(fetch("owner/name/model.bin", &[]), "it has no model.bin");
    let names = hub.client(&[]).load("owner/name", |source| Ok(source.names_ending_in("bin")));
    assert_eq!(names.unwrap(), [WEIGHTS]);
}

#[test]
fn a_mistyped_path_stays_on_this_machine() {
    let faults = vec![("private", "500 Leaked".into())];
    let hub = Mock::new(State { faults, ..State::default() });
    // Tests run in the crate's folder, which has `src`.
    for path in ["a.gguf", "models/a.onnx", "./a/b/c.gguf", "~/a/b.gguf", "src/models/a.gguf"] {
        assert_fails(hub.fetch_with(path, &[WEIGHTS], &[]), "there is no such");
    }
    assert_eq!(hub.state().requests, 0);
    for name in ["some/folder/private.gguf", "src/models/private.gguf@main"] {
        assert_fails(hub.fetch_with(name, &[WEIGHTS], &[]), "neither a file nor in the cache");
    }
    assert_eq!(hub.state().faults.len(), 1);
}

#[test]
fn a_model_that_exists_is_not_said_to_be_missing() {
    for (request, fault, words) in [
        (WEIGHTS, "403 Forbidden", "the model exists, but"),
        ("config.json", "401 Unauthorized\r\nx-error-code: GatedRepo", "the model exists, but"),
        ("config.json", "404 Not Found\r\nx-error-code: RevisionNotFound", "no revision `main`"),
    ] {
        let hub = Mock::new(State { faults: vec![(request, fault.into())], ..State::default() });
        assert_fails(hub.fetch(), words);
    }
    let faults = vec![("config.json", "404 Not Found".into())];
    let without_config = Mock::new(State { faults, is_mirror: true, ..State::default() });
    assert_eq!(without_config.fetch().unwrap(), weights(0));
}

#[test]
fn a_bare_404_is_an_error_and_is_not_remembered() {
    for is_mirror in [false, true] {
        for fault in ["404 Not Found", "404 Not Found\r\nx-error-code: RevisionNotFound"] {
            let faults = vec![(WEIGHTS, fault.into())];
            let hub = Mock::new(State { faults, is_mirror, ..State::default() });
            assert_fails(hub.fetch(), "404 for owner/name/part/model.bin without saying");
            let absent = hub.home.path().join("hub/models--owner--name/.no_exist").join(commit(0));
            assert!(absent.join("absent.json").exists() && !absent.join(WEIGHTS).exists());
            assert_eq!(hub.fetch().unwrap(), weights(0));
        }
    }
}

#[test]
fn no_token_is_sent_where_that_is_switched_off() {
    let hub = Mock::new(State::default());
    fs::write(hub.home.path().join("token"), "secret").unwrap();
    let off = ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
    hub.fetch_with("owner/name", &[WEIGHTS], &[off]).unwrap();
    hub.fetch_with("owner/name", &[WEIGHTS], &[off, ("HF_TOKEN", "secret")]).unwrap();
    assert_eq!(hub.state().requests_with_token, 0);
    hub.fetch().unwrap();
    assert!(hub.state().requests_with_token > 0);
}

#[test]
fn the_token_follows_no_redirect_to_another_server() {
    for scheme in ["http:", ""] {
        let other = Mock::new(State::default());
        let storage = other.endpoint.replace("http:", scheme);
        let hub = Mock::new(State { storage, token: Some("secret"), ..State::default() });
        let fetched = hub.fetch_with("owner/name", &[WEIGHTS], &[("HF_TOKEN", "secret")]);
        assert_eq!(fetched.unwrap(), weights(0));
        let other = other.state();
        assert_eq!((other.requests, other.requests_with_token), (1, 0));
    }
}

#[test]
fn an_error_does_not_show_a_mirrors_password() {
    let mut hub = Mock::new(State { is_down: true, ..State::default() });
    hub.endpoint = hub.endpoint.replace("//", "//user:secret@");
    let error = hub.fetch().unwrap_err().to_string();
    assert!(error.contains("127.0.0.1") && !error.contains("secret"), "{error}");
}

#[test]
fn a_busy_server_is_asked_again_at_every_step() {
    let steps = ["config.json", "absent.json", "HEAD /owner/name/resolve/0", "GET /storage"];
    for status in [408, 429, 500, 503] {
        let busy = format!("{status} Busy\r\nretry-after: 0");
        let faults = steps.map(|step| (step, busy.clone())).into();
        let hub = Mock::new(State { faults, ..State::default() });
        assert_eq!(hub.fetch().unwrap(), weights(0));
        assert!(hub.state().faults.is_empty());
    }
}

#[test]
fn a_wait_is_as_long_as_the_server_asks() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    for (header, milliseconds) in [
        (format!("\r\nretry-after: {date}"), 1000),
        ("\r\nretry-after: 1".into(), 1000),
        (String::new(), 500),
    ] {
        let faults = vec![("config.json", format!("429 Busy{header}"))];
        let hub = Mock::new(State { faults, ..State::default() });
        let start = Instant::now();
        hub.fetch().unwrap();
        assert!(start.elapsed() >= Duration::from_millis(milliseconds), "{header}");
    }
}

#[test]
fn a_server_that_stays_busy_is_given_up() {
    for (seconds, left) in [(0, 15), (86_400, 19)] {
        let faults = vec![("GET /storage", format!("503 Busy\r\nretry-after: {seconds}")); 20];
        let hub = Mock::new(State { faults, ..State::default() });
        assert_fails(hub.fetch(), "answers 503");
        assert_eq!(hub.state().faults.len(), left);
    }
}

#[test]
fn a_cache_needs_no_symlinks() {
    let hub = Mock::new(State::default());
    let fetched = hub.fetch_with("owner/name", &[WEIGHTS], &[("HF_HUB_DISABLE_SYMLINKS", "1")]);
    assert_eq!(fetched.unwrap(), weights(0));
    let files = hub.home.path().join("hub/models--owner--name/snapshots").join(commit(0));
    assert!(files.join(WEIGHTS).symlink_metadata().unwrap().is_file());
}
