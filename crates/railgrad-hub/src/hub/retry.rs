//! Waiting for a server that is busy: as long as it asks, or else with exponential backoff.

use super::client::header;
use std::thread;
use std::time::{Duration, SystemTime};
use ureq::Body;
use ureq::http::{Response, StatusCode};

/// The most requests after the first. More outlast a longer outage, but report one later.
const RETRIES: u32 = 4;

const FIRST_WAIT: Duration = Duration::from_millis(500);

/// The longest `Retry-After` that is waited for, which is the window of the hub's rate limits.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// The wait after so many `retries`.
pub(super) fn backoff(retries: u32) -> Duration {
    FIRST_WAIT * (1 << retries)
}

/// The wait that `Retry-After` asks for, in seconds or by a date.
fn asked_wait(response: &Response<Body>) -> Option<Duration> {
    let text = header(response, "retry-after")?;
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = httpdate::parse_http_date(text).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

/// The first answer to `send` that is not 408, 429 or 5xx, or else the last. Each wait is `announce`d.
pub(super) fn while_busy<E>(
    send: impl Fn() -> Result<Response<Body>, E>,
    announce: impl Fn(StatusCode, Duration),
) -> Result<Response<Body>, E> {
    for retries in 0..RETRIES {
        let response = send()?;
        let wait = asked_wait(&response).unwrap_or(backoff(retries));
        if !matches!(response.status().as_u16(), 408 | 429 | 500..=599) || wait > MAX_WAIT {
            return Ok(response);
        }
        announce(response.status(), wait);
        drop(response);
        thread::sleep(wait);
    }
    send()
}
