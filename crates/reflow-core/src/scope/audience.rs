use std::borrow::Cow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::Anchor;
use crate::Observer;
use crate::observe::both;
use crate::sync::lock;

type Seat = Option<Arc<dyn Observer>>;

/// The observers of one step.
///
/// They hear of it only when its work begins, so that a wrapper can first add one, or wait for its
/// turn. A retry has them hear of each attempt. No observer is called under the lock.
#[derive(Default)]
pub(super) struct Audience {
    /// Who stood for the step when it began. Most steps never have another, and so take no lock.
    first: OnceLock<Arc<dyn Observer>>,
    has_begun: AtomicBool,
    /// Whether `first` is out of date.
    has_changed: AtomicBool,
    /// Unset until a wrapper adds an observer, or an attempt ends.
    seats: OnceLock<Box<Mutex<Seats>>>,
}

struct Seats {
    /// Who stands for the step around, and then each that a wrapper has added. With each that has
    /// heard of this attempt, who stands for it.
    all: Vec<(Arc<dyn Observer>, Seat)>,
    told: usize,
}

impl Audience {
    /// That of an anchor which is no step.
    pub fn standing(observer: Seat) -> Self {
        Self { first: observer.map(OnceLock::from).unwrap_or_default(), has_begun: true.into(), ..Self::default() }
    }
}

impl Anchor {
    /// Who stands for the step.
    #[inline]
    pub fn observer(&self) -> Option<Cow<'_, Arc<dyn Observer>>> {
        match self.audience.has_changed.load(Acquire) {
            false => self.audience.first.get().map(Cow::Borrowed),
            true => self.seated().map(Cow::Owned),
        }
    }

    /// Who stands for the step around it.
    pub fn outer_observer(&self) -> Seat {
        match self.audience.seats.get() {
            Some(seats) => lock(seats).all.iter().map(|(outer, _)| Some(outer.clone())).fold(None, both),
            None => self.inherited().map(Cow::into_owned),
        }
    }

    #[inline]
    fn inherited(&self) -> Option<Cow<'_, Arc<dyn Observer>>> {
        self.outer.as_ref().filter(|_| self.is_step)?.observer()
    }

    fn seats(&self) -> MutexGuard<'_, Seats> {
        let Audience { first, has_begun, seats, .. } = &self.audience;
        lock(seats.get_or_init(|| {
            let all = Vec::from_iter(self.inherited().map(|outer| (outer.into_owned(), first.get().cloned())));
            Box::new(Mutex::new(Seats { told: if has_begun.load(Acquire) { all.len() } else { 0 }, all }))
        }))
    }

    fn seated(&self) -> Seat {
        self.seats().all.iter().map(|(_, own)| own.clone()).fold(None, both)
    }

    fn reseat<T>(&self, change: impl FnOnce(&mut Seats) -> Option<T>) -> Option<T> {
        let mut seats = self.is_step.then(|| self.seats())?;
        self.audience.has_changed.store(self.audience.has_begun.load(Acquire), Release);
        change(&mut seats)
    }

    pub fn add_observer(&self, outer: Arc<dyn Observer>) {
        self.reseat(|seats| {
            seats.all.push((outer, None));
            Some(())
        });
    }

    /// Undoes the latest [`add_observer`](Self::add_observer), and returns who stood for the step on its behalf.
    pub fn remove_observer(&self) -> Seat {
        self.reseat(|seats| {
            let (_, own) = seats.all.pop()?;
            seats.told = seats.told.min(seats.all.len());
            own
        })
    }

    /// Ends this attempt, and returns who stood for it.
    pub fn dismiss(&self) -> Seat {
        self.reseat(|seats| {
            seats.told = 0;
            seats.all.iter_mut().map(|(_, own)| own.take()).fold(None, both)
        })
    }

    /// Tells those that have not heard of this attempt.
    #[inline]
    pub fn announce(&self, start: impl Fn(&dyn Observer) -> Seat) {
        let Audience { first, has_begun, has_changed, seats } = &self.audience;
        if has_changed.load(Acquire) {
            self.announce_to_seats(&start);
        } else if !has_begun.load(Acquire) {
            has_begun.store(true, Release);
            let own = match seats.get() {
                None => self.inherited().and_then(|outer| start(&**outer)),
                Some(_) => {
                    self.announce_to_seats(&start);
                    self.seated()
                }
            };
            own.into_iter().for_each(|own| _ = first.set(own));
        }
    }

    fn announce_to_seats(&self, start: &dyn Fn(&dyn Observer) -> Seat) {
        let next = || {
            let mut seats = self.seats();
            let outer = seats.all.get(seats.told)?.0.clone();
            seats.told += 1;
            Some((seats.told - 1, outer))
        };
        while let Some((seat, outer)) = next() {
            if let Some(own) = start(&*outer) {
                self.seats().all.get_mut(seat).into_iter().for_each(|seat| seat.1 = Some(own.clone()));
            }
        }
    }
}
