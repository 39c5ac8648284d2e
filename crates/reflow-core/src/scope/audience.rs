use std::sync::{Arc, Mutex};

use crate::Observer;
use crate::observe::both;
use crate::sync::lock;

/// The observers of one step.
///
/// They hear of it only when its work begins, so that a wrapper can first add one, or wait for its
/// turn. A retry has them hear of each attempt. No observer is called under the lock.
pub(crate) struct Audience(Mutex<Seats>);

#[derive(Default)]
struct Seats {
    /// Who stands for the step around, and then each that a wrapper has added.
    outer: Vec<Arc<dyn Observer>>,
    /// For those that have heard of this attempt, who stands for it.
    own: Vec<Option<Arc<dyn Observer>>>,
    /// Who stands for an anchor that is no step.
    standing: Option<Arc<dyn Observer>>,
}

impl Audience {
    pub fn of(standing: Option<Arc<dyn Observer>>) -> Self {
        Self(Mutex::new(Seats { standing, ..Seats::default() }))
    }

    pub fn inside(outer: Option<Arc<dyn Observer>>) -> Self {
        Self(Mutex::new(Seats { outer: Vec::from_iter(outer), ..Seats::default() }))
    }

    /// Who stands for the step.
    pub fn observer(&self) -> Option<Arc<dyn Observer>> {
        let seats = lock(&self.0);
        seats.own.iter().cloned().fold(seats.standing.clone(), both)
    }

    /// Who stands for the step around it.
    pub fn outer(&self) -> Option<Arc<dyn Observer>> {
        lock(&self.0).outer.iter().cloned().map(Some).fold(None, both)
    }

    pub fn add(&self, outer: Arc<dyn Observer>) {
        lock(&self.0).outer.push(outer);
    }

    /// Undoes the latest [`add`](Self::add), and returns who stood for the step on its behalf.
    pub fn remove(&self) -> Option<Arc<dyn Observer>> {
        let mut seats = lock(&self.0);
        seats.outer.pop();
        if seats.own.len() > seats.outer.len() { seats.own.pop().flatten() } else { None }
    }

    /// Tells those that have not heard of this attempt.
    pub fn announce(&self, start: impl Fn(&dyn Observer) -> Option<Arc<dyn Observer>>) {
        let mut seats = lock(&self.0);
        while let Some(outer) = seats.outer.get(seats.own.len()).cloned() {
            // Seated first, so that one that panics is not asked again.
            seats.own.push(None);
            drop(seats);
            let own = start(&*outer);
            seats = lock(&self.0);
            seats.own.last_mut().into_iter().for_each(|seat| seat.clone_from(&own));
        }
    }

    /// Ends this attempt, and returns who stood for it.
    pub fn dismiss(&self) -> impl Iterator<Item = Arc<dyn Observer>> + use<> {
        std::mem::take(&mut lock(&self.0).own).into_iter().flatten()
    }
}
