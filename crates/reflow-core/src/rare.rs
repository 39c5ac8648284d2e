use std::mem::ManuallyDrop;

/// An `Option` that is nearly always `None`. Dropping it is then one test, where the compiler would
/// make a call, and every step drops several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rare<T>(Option<ManuallyDrop<T>>);

impl<T> Rare<T> {
    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }

    #[inline(always)]
    pub fn get_or_insert_default(&mut self) -> &mut T
    where
        T: Default,
    {
        self.0.get_or_insert_default()
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<T> {
        self.0.take().map(ManuallyDrop::into_inner)
    }

    #[inline(never)]
    fn clear(&mut self) {
        self.take();
    }
}

impl<T> Default for Rare<T> {
    #[inline(always)]
    fn default() -> Self {
        Self(None)
    }
}

impl<T> From<Option<T>> for Rare<T> {
    #[inline(always)]
    fn from(value: Option<T>) -> Self {
        Self(value.map(ManuallyDrop::new))
    }
}

impl<T> Drop for Rare<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.clear();
        }
    }
}
