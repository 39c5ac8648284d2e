use std::sync::{Arc, Mutex, OnceLock};

use crate::Observer;
use crate::observe::both;
use crate::sync::lock;

type Seat = Option<Arc<dyn Observer>>;

/// The observers of one step.
///
/// They hear of it only when its work begins, so that a wrapper can first add one, or wait for its
/// turn. A retry has them hear of each attempt. No observer is called under the lock.
pub(crate) enum Audience {
    /// Unset while there are none.
    OfStep(OnceLock<Mutex<Seats>>),
    /// Those of an anchor that is no step.
    Standing(Seat),
}

#[derive(Default)]
pub(crate) struct Seats {
    /// Who stands for the step around, and then each that a wrapper has added. With each that has
    /// heard of this attempt, who stands for it.
    all: Vec<(Arc<dyn Observer>, Seat)>,
    told: usize,
}

impl Audience {
    pub fn inside(outer: Seat) -> Self {
        let seats = |outer| OnceLock::from(Mutex::new(Seats { all: vec![(outer, None)], told: 0 }));
        Self::OfStep(outer.map(seats).unwrap_or_default())
    }

    #[inline]
    fn seats<T>(&self, change: impl FnOnce(&mut Seats) -> Option<T>) -> Option<T> {
        let Self::OfStep(seats) = self else { return None };
        change(&mut lock(seats.get()?))
    }

    /// Who stands for the step.
    pub fn observer(&self) -> Seat {
        match self {
            Self::Standing(observer) => observer.clone(),
            _ => self.seats(|seats| seats.all.iter().map(|(_, own)| own.clone()).fold(None, both)),
        }
    }

    /// Who stands for the step around it.
    pub fn outer(&self) -> Seat {
        self.seats(|seats| seats.all.iter().map(|(outer, _)| Some(outer.clone())).fold(None, both))
    }

    pub fn add(&self, outer: Arc<dyn Observer>) {
        if let Self::OfStep(seats) = self {
            lock(seats.get_or_init(Mutex::default)).all.push((outer, None));
        }
    }

    /// Undoes the latest [`add`](Self::add), and returns who stood for the step on its behalf.
    pub fn remove(&self) -> Seat {
        self.seats(|seats| {
            let (_, own) = seats.all.pop()?;
            seats.told = seats.told.min(seats.all.len());
            own
        })
    }

    /// Tells those that have not heard of this attempt.
    pub fn announce(&self, start: impl Fn(&dyn Observer) -> Seat) {
        let next = |seats: &mut Seats| {
            let outer = seats.all.get(seats.told)?.0.clone();
            seats.told += 1;
            Some((seats.told - 1, outer))
        };
        while let Some((seat, outer)) = self.seats(next) {
            if let Some(own) = start(&*outer) {
                self.seats(|seats| seats.all.get_mut(seat)?.1.replace(own));
            }
        }
    }

    /// Ends this attempt, and returns who stood for it.
    pub fn dismiss(&self) -> Seat {
        self.seats(|seats| {
            seats.told = 0;
            seats.all.iter_mut().map(|(_, own)| own.take()).fold(None, both)
        })
    }
}
