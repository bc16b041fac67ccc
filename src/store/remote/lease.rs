//! A lock in a store that has none: an object that its holder keeps rewriting.
//!
//! ```text
//! #HOLDER TERM BEAT      a random number, the term in milliseconds, and another random number
//! NOTE                   only if it has one
//! ```
//! Whoever sees the same text for a whole term may take the lease over, by a conditional PUT. Its
//! holder has stopped by then: it makes changes for only two thirds of a term after each renewal.
//! No clock is compared with another.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use object_store::PutMode;
use tokio::time::{sleep, timeout};

use super::get::failed;
use super::runtime::tidy_up;
use super::upload::put;
use super::{InFlight, Reader, Remote, wait};
use crate::base::{lock, process};
use crate::store::Prefetch;
use crate::{Error, ErrorKind, Result};

/// A term is the store's time-out, within these bounds.
const TERMS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
const RENEWALS_A_TERM: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Renewed until it is [ended](Self::end).
pub(crate) struct Lease {
    remote: Remote,
    tenure: Arc<Tenure>,
    renewing: InFlight<(), ()>,
    generation: u64,
}

/// For how long a holder may make changes.
pub(crate) struct Tenure {
    holder: String,
    term: Duration,
    /// When the last renewal was sent, on the clock that also runs while a machine sleeps. `None`
    /// once the lease is another's.
    renewed: Mutex<Option<SystemTime>>,
}

type Note = Option<Vec<u8>>;

/// A lease as it is stored, and the condition that replaces just that.
struct Stored {
    text: Vec<u8>,
    replace: PutMode,
}

impl Lease {
    /// Takes the lease at `remote`, with the note that its last holder left. If it is held, this
    /// waits until it is free, or returns `None` once its holder is seen to be alive.
    pub(in crate::store) fn try_take(remote: &Remote) -> Result<Option<(Self, Note)>> {
        let tenure = Arc::new(Tenure {
            holder: format!("#{:016x}", random_number()),
            term: remote.bucket.config.timeout.clamp(TERMS.0, TERMS.1),
            renewed: Mutex::default(),
        });
        let Some(note) = wait(tenure.clone().acquire(remote.clone()))? else { return Ok(None) };
        let mut renewing = InFlight::default();
        renewing.start((), tenure.clone().keep_renewing(remote.clone()))?;
        let (remote, generation) = (remote.under(Some(&tenure)), process::generation());
        Ok(Some((Self { remote, tenure, renewing, generation }, note)))
    }

    pub(in crate::store) fn tenure(&self) -> Arc<Tenure> {
        self.tenure.clone()
    }

    /// The note in the `text` of a lease. A text with no heading is all note.
    pub(in crate::store) fn note_in(text: &[u8]) -> Option<&[u8]> {
        match text.starts_with(b"#") {
            true => text.splitn(2, |&byte| byte == b'\n').nth(1),
            false => Some(text),
        }
    }

    pub(in crate::store) fn set_note(&self, note: &[u8]) -> Result<()> {
        let text = self.tenure.text(self.tenure.term, Some(note));
        wait(put(self.remote.clone(), text.into(), PutMode::Overwrite, false))
    }

    /// Frees the lease, and leaves the object only for a `note`. If that fails, the term frees it.
    pub(in crate::store) fn end(&mut self, note: Option<&[u8]>) {
        let renewing = std::mem::take(&mut self.renewing);
        if self.generation != process::generation() {
            return std::mem::forget(renewing);
        }
        drop(renewing);
        let (remote, stays) = (self.remote.clone(), note.is_some());
        let expired = self.tenure.text(Duration::ZERO, note);
        if self.tenure.is_current() {
            tidy_up(async move {
                let delete = async { remote.clone().delete(vec![remote.path()?]).await };
                if stays || delete.await.is_err() {
                    let _ = put(remote.clone(), expired.into(), PutMode::Overwrite, false).await;
                }
            });
        }
    }
}

impl Remote {
    /// The same key, to be changed only during `tenure`.
    pub(in crate::store) fn under(&self, tenure: Option<&Arc<Tenure>>) -> Self {
        Self { tenure: tenure.cloned(), ..self.clone() }
    }

    /// Runs a request that changes the store, and breaks it off if the tenure lapses.
    pub(super) async fn change<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(tenure) = &self.tenure else { return request.await };
        let since = Instant::now();
        while !tenure.is_current() && !tenure.is_lost() && since.elapsed() < tenure.term {
            sleep(FIRST_PAUSE).await;
        }
        let mut request = pin!(request);
        let mut fenced = poll_fn(|context| match tenure.is_current() {
            true => request.as_mut().poll(context),
            false => Poll::Ready(Err(lapsed())),
        });
        loop {
            if let Ok(outcome) = timeout(FIRST_PAUSE, &mut fenced).await {
                return outcome;
            }
        }
    }
}

impl Tenure {
    async fn acquire(self: Arc<Self>, remote: Remote) -> Result<Option<Note>> {
        let (mut found, mut first, mut pause) = (None::<Stored>, None, FIRST_PAUSE);
        loop {
            let is_free = match &found {
                None => true,
                Some(Stored { text, .. }) => {
                    let (seen, since) = first.get_or_insert_with(|| (text.clone(), Instant::now()));
                    let term = term_in(text).unwrap_or(self.term);
                    if seen != text && !term.is_zero() {
                        return Ok(None);
                    }
                    since.elapsed() >= term
                }
            };
            if !is_free {
                sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            } else if self.sign(&remote, found.as_ref()).await? {
                return Ok(Some(found.and_then(|it| Lease::note_in(&it.text).map(Into::into))));
            }
            found = Stored::at(&remote).await?;
        }
    }

    async fn keep_renewing(self: Arc<Self>, remote: Remote) -> Result<()> {
        loop {
            sleep(self.term / RENEWALS_A_TERM).await;
            // A renewal that fails is tried again, and the tenure lapses by itself if none succeeds.
            match Stored::at(&remote).await {
                Ok(Some(found)) if found.text.starts_with(self.holder.as_bytes()) => {
                    let _ = self.sign(&remote, Some(&found)).await;
                }
                Ok(_) => break,
                Err(_) => {}
            }
        }
        *lock(&self.renewed) = None;
        Ok(())
    }

    /// Puts this holder's name in place of what was `found`. False if another writer came first.
    async fn sign(&self, remote: &Remote, found: Option<&Stored>) -> Result<bool> {
        let mode = match found {
            None => PutMode::Create,
            Some(found) if remote.honours_conditions().await? => found.replace.clone(),
            Some(_) => PutMode::Overwrite,
        };
        let text = self.text(self.term, found.and_then(|it| Lease::note_in(&it.text)));
        let sent = SystemTime::now();
        match put(remote.clone(), text.into(), mode, false).await {
            Err(error) if error.kind() == ErrorKind::Conflict => return Ok(false),
            outcome => outcome?,
        }
        *lock(&self.renewed) = Some(sent);
        Ok(true)
    }

    fn text(&self, term: Duration, note: Option<&[u8]>) -> Vec<u8> {
        let heading = format!("{} {} {:016x}", self.holder, term.as_millis(), random_number());
        Vec::from_iter([heading.as_bytes()].into_iter().chain(note)).join(&b'\n')
    }

    fn is_current(&self) -> bool {
        let age = lock(&self.renewed).and_then(|sent| sent.elapsed().ok());
        age.is_some_and(|age| age < self.term * 2 / 3)
    }

    fn is_lost(&self) -> bool {
        lock(&self.renewed).is_none()
    }
}

impl Stored {
    async fn at(remote: &Remote) -> Result<Option<Self>> {
        let Some((reader, len)) = Reader::open(remote.clone(), Prefetch::All(64 << 10)).await?
        else {
            return Ok(None);
        };
        let replace = reader.revision.tags.version().map_or(PutMode::Overwrite, PutMode::Update);
        Ok(Some(Self { text: reader.fetch(0..len).await?.into(), replace }))
    }
}

fn term_in(text: &[u8]) -> Option<Duration> {
    let field = text.strip_prefix(b"#")?.split(|&byte| byte == b' ').nth(1)?;
    Some(Duration::from_millis(str::from_utf8(field).ok()?.parse().ok()?).min(TERMS.1))
}

fn lapsed() -> Error {
    failed("this writer could not renew its claim in time, so another may have taken its place")
}

/// Differs between calls, and between the children of one process.
fn random_number() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}
