//! A call's place among those that run at once.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use tokio::sync::Semaphore;

use crate::{Context, Result};

type Shared = Arc<dyn Any + Send + Sync>;

/// It lends its place to one call inside it at a time, so that none waits for itself.
pub(super) struct Slot {
    /// What it is a place in.
    of: Shared,
    lent: Arc<Semaphore>,
    _place: Box<dyn Send + Sync>,
    _outer: Option<Arc<Slot>>,
}

impl Slot {
    /// The slot in `of` of the nearest call around the current step.
    pub fn around<T>(of: &Arc<T>, cx: &Context) -> Option<Arc<Self>> {
        let held = cx.scope.controls.as_ref()?.permits.iter().rev();
        let mut slots = held.filter_map(|permit| permit.upgrade()?.downcast::<Self>().ok());
        slots.find(|slot| std::ptr::addr_eq(Arc::as_ptr(&slot.of), Arc::as_ptr(of)))
    }

    /// Takes the place of `outer` or a `free` one, whichever comes first, and gives back what came with a free one.
    pub async fn take<Place: Send + Sync + 'static, Extra>(
        of: Shared,
        outer: Option<Arc<Self>>,
        free: impl Future<Output = Result<(Place, Extra)>>,
    ) -> Result<(Arc<Self>, Option<Extra>)> {
        let lent = async {
            match &outer {
                Some(outer) => outer.lent.clone().acquire_owned().await,
                None => std::future::pending().await,
            }
        };
        let (place, extra): (Box<dyn Send + Sync>, _) = match select(pin!(lent), pin!(free)).await {
            Either::Left((lent, _)) => (Box::new(lent?), None),
            Either::Right((free, _)) => free.map(|(place, extra)| (Box::new(place) as _, Some(extra)))?,
        };
        Ok((Arc::new(Self { of, lent: Arc::new(Semaphore::new(1)), _place: place, _outer: outer }), extra))
    }
}
