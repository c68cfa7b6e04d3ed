//! The answers to `/metrics` and `/health`.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
};
use itertools::Itertools;
use prometheus_client::encoding::prometheus_text;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::Snapshot;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Pages<T> {
    take: T,
    latest: Mutex<Option<Arc<Rendered>>>,
}

struct Rendered {
    begun: Instant,
    ended: Instant,
    metrics: Bytes,
    health: (StatusCode, Bytes),
}

impl<T: Fn() -> F, F: Future<Output = Result<Snapshot>>> Pages<T> {
    pub fn new(take: T) -> Self {
        Self { take, latest: Mutex::default() }
    }

    pub async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut refusal = page(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "use GET\n");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        let found = match request.uri().path() {
            "/metrics" => (self.render().await)
                .map(|it| page(StatusCode::OK, prometheus_text::CONTENT_TYPE, it.metrics.clone())),
            "/health" | "/healthz" => {
                self.render().await.map(|it| page(it.health.0, PLAIN_TEXT, it.health.1.clone()))
            }
            _ => Ok(page(StatusCode::NOT_FOUND, PLAIN_TEXT, "try /metrics or /health\n")),
        };
        found.unwrap_or_else(|cause| {
            page(StatusCode::INTERNAL_SERVER_ERROR, PLAIN_TEXT, format!("{cause:#}\n"))
        })
    }

    /// The result is never older than the request. Requests that wait together share one
    /// rendering, and a pause after each keeps scrapers from taking all of the daemon's time.
    async fn render(&self) -> Result<Arc<Rendered>> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some(last) = &*latest {
            if last.begun >= asked {
                return Ok(last.clone());
            }
            // Capped, since the last rendering may have been slow only for waiting on a reload.
            let pause = (last.ended - last.begun).min(LONGEST_PAUSE);
            if last.ended.elapsed() < pause {
                sleep_until(last.ended + pause).await;
            }
        }
        let begun = Instant::now();
        let snapshot = (self.take)().await?;
        let (health, metrics) = (health(&snapshot), snapshot.encode()?.into());
        let rendered = Rendered { begun, ended: Instant::now(), metrics, health };
        Ok(latest.insert(Arc::new(rendered)).clone())
    }
}

/// 200 exactly when `status` succeeds.
fn health(Snapshot { status, .. }: &Snapshot) -> (StatusCode, Bytes) {
    let code = match status.unprotected().next() {
        None => StatusCode::OK,
        Some(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, format!("{}\n", status.interfaces.iter().join("\n")).into())
}

fn page(code: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
