//! Where calls queue for their start, and report how they ended.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::rate::Rate;
use super::slot::Slot;
use super::tuner::{Call, Tuner};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result, wait};

/// Keeps a wait within what a timer can hold. A longer one is slept in parts.
const LONGEST_SLEEP: f64 = 365.0 * 86_400.0;

/// Times that differ by less are the same, but for rounding.
const EPSILON: f64 = 1e-7;

pub(super) struct Gate {
    origin: Instant,
    /// Held by the first of the calls that wait for room. A call with a lent slot passes them by.
    door: tokio::sync::Mutex<()>,
    room: Notify,
    /// Held by the first of the calls that wait for their time, so that only one sleeps on a timer.
    turn: tokio::sync::Mutex<()>,
    paused_until: Mutex<f64>,
    tuner: Option<Box<Mutex<Tuner>>>,
}

/// What a call holds of an adaptive limit.
pub(super) type Pass = (Arc<Slot>, Call);

/// One running call's share of the tuner's concurrency.
struct Room(Arc<Gate>);

impl Drop for Room {
    fn drop(&mut self) {
        self.0.tuner.iter().for_each(|tuner| lock(tuner).leave());
        self.0.room.notify_one();
    }
}

impl Gate {
    pub fn new(is_adaptive: bool) -> Self {
        Self {
            origin: Instant::now(),
            door: tokio::sync::Mutex::default(),
            room: Notify::new(),
            turn: tokio::sync::Mutex::default(),
            paused_until: Mutex::default(),
            tuner: is_adaptive.then(|| Box::new(Mutex::new(Tuner::new()))),
        }
    }

    pub fn is_adaptive(&self) -> bool {
        self.tuner.is_some()
    }

    pub fn now(&self) -> f64 {
        self.origin.elapsed().as_secs_f64()
    }

    pub fn is_paused(&self) -> bool {
        *lock(&self.paused_until) > self.now()
    }

    /// Waits until a call may start. `outer` is the slot here of a call around it.
    pub async fn admit(self: &Arc<Self>, rate: &Rate, weight: f64, outer: Option<Arc<Slot>>) -> Result<Option<Pass>> {
        let Some(tuner) = &self.tuner else {
            return self.in_turn(rate, weight, |_| ()).await.map(|()| None);
        };
        let free = async {
            let _door = self.door.lock().await;
            loop {
                while !lock(tuner).has_room() {
                    self.room.notified().await;
                }
                // A cut may take the room away in the meantime.
                let start = |now| {
                    let mut tuner = lock(tuner);
                    tuner.has_room().then(|| tuner.start(now, weight, true))
                };
                if let Some(call) = self.in_turn(rate, weight, start).await? {
                    return Ok((Room(self.clone()), call));
                }
            }
        };
        let (slot, call) = Slot::take(self.clone(), outer, free).await?;
        let call = match call {
            Some(call) => call,
            None => self.in_turn(rate, weight, |now| lock(tuner).start(now, weight, false)).await?,
        };
        Ok(Some((slot, call)))
    }

    /// Calls `start` once any pause is over and the rates allow.
    async fn in_turn<T>(&self, rate: &Rate, weight: f64, start: impl FnOnce(f64) -> T) -> Result<T> {
        let _turn = self.turn.lock().await;
        loop {
            let changed = rate.changed.notified();
            let (now, per_second) = (self.now(), rate.get());
            if per_second == 0.0 {
                return Err(super::zero());
            }
            let due = lock(&rate.pacer).due(per_second).max(*lock(&self.paused_until));
            let due = self.tuner.as_ref().map_or(due, |tuner| lock(tuner).due(now, due));
            if due <= now + EPSILON {
                lock(&rate.pacer).start(now, weight, per_second);
                return Ok(start(now));
            }
            let rest = Duration::from_secs_f64((due - now).min(LONGEST_SLEEP));
            select(pin!(wait::sleep(rest)), pin!(changed)).await;
        }
    }

    /// Learns from how a call ended, and tells any retry around it whether the attempt counts.
    pub fn report<O>(&self, call: Option<Call>, outcome: Result<O>) -> Result<O> {
        let error = outcome.as_ref().err();
        let wait = error.and_then(Error::wait);
        if let Some(wait) = wait {
            let mut paused_until = lock(&self.paused_until);
            *paused_until = paused_until.max(self.now() + wait.as_secs_f64());
        }
        let (Some(tuner), Some(call)) = (&self.tuner, call) else { return outcome };
        let (mut tuner, now) = (lock(tuner), self.now());
        match error {
            Some(error) if error.is_interruption() => {}
            Some(error) if error.is_overload() || wait.is_some() => {
                tuner.refused(now, call, wait.is_some_and(|wait| !wait.is_zero()));
                // Of several limits, the innermost knows the service best.
                let is_free = tuner.is_progressing(now);
                return outcome.map_err(|error| error.edit(|error| _ = error.load.is_free.get_or_insert(is_free)));
            }
            Some(error) if error.kind() == ErrorKind::TimedOut || error.0.load.refuses_timeout => {
                tuner.timed_out(now, call);
            }
            // Other errors are often quick, and no sign of health.
            Some(error) if error.0.backs_off => {}
            // The service did its work, even if a settle refused the output.
            _ => tuner.succeeded(now, call),
        }
        outcome
    }
}
