//! One result, worked out in the background before it is needed.

use std::mem;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::crew::{self, Step};
use crate::base::{cancel, lock, process};
use crate::{Cancel, ErrorKind, Result};

/// Work that the [crew](super::crew) does if it gets there first. Dropping it stops the work.
pub struct Errand<T: Send + 'static> {
    shared: Arc<Shared<T>>,
    generation: u64,
}

type Work<T> = Box<dyn FnOnce() -> Result<T> + Send>;

struct Shared<T> {
    work: Mutex<Option<Work<T>>>,
    outcome: Mutex<Option<Result<T>>>,
    done: Condvar,
    cancel: Cancel,
}

impl<T: Send + 'static> Errand<T> {
    pub fn start(threads: usize, work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let shared = Arc::new(Shared {
            work: Mutex::new(Some(Box::new(work) as _)),
            outcome: Mutex::new(None),
            done: Condvar::new(),
            cancel: Cancel::default(),
        });
        crew::ask(&shared, threads - 1);
        Self { shared, generation: process::generation() }
    }

    /// Whether this is the process that started it. In a forked child it may only be dropped.
    pub fn is_owner(&self) -> bool {
        self.generation == process::generation()
    }

    pub fn is_done(&self) -> bool {
        lock(&self.shared.outcome).is_some()
    }

    /// Does the work on this thread, unless it has been begun.
    /// An interruption is this call's error, and must not be taken later for the work's.
    pub fn help(&self) -> Result<()> {
        let ran = self.shared.run();
        match &*lock(&self.shared.outcome) {
            Some(Err(error)) if ran && error.kind() == ErrorKind::Interrupted => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The result, once there is one.
    pub fn finish(self) -> Result<T> {
        self.help()?;
        loop {
            let mut outcome = lock(&self.shared.outcome);
            if let Some(outcome) = outcome.take() {
                return outcome;
            }
            drop(self.shared.done.wait_timeout(outcome, Duration::from_millis(20)));
            cancel::check()?;
        }
    }
}

impl<T: Send + 'static> Drop for Errand<T> {
    fn drop(&mut self) {
        self.shared.cancel.cancel();
        if !self.is_owner() {
            // The parent's threads may have been changing it at the fork.
            mem::forget(self.shared.clone());
        }
    }
}

impl<T> Shared<T> {
    fn run(&self) -> bool {
        let Some(work) = lock(&self.work).take() else { return false };
        let outcome = crew::catch_panic(work);
        *lock(&self.outcome) = Some(outcome);
        self.done.notify_one();
        true
    }
}

impl<T: Send + 'static> Step for Shared<T> {
    fn step(&self) {
        self.cancel.run(|| self.run());
    }
}
