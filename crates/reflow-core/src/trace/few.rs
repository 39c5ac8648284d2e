use std::ops::Deref;

use crate::rare::Rare;

/// A list that takes one word, and one allocation for its first element.
#[derive(Clone, Debug)]
pub(crate) struct Few<T>(Rare<Box<Elements<T>>>);

#[derive(Clone, Debug)]
enum Elements<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> Default for Few<T> {
    fn default() -> Self {
        Self(Rare::default())
    }
}

impl<T: Clone> Few<T> {
    #[inline]
    pub fn push(&mut self, element: &T) {
        match self.0.get_mut() {
            // This way it is built in its place.
            None => self.0 = Some(Box::write(Box::new_uninit(), Elements::One(element.clone()))).into(),
            Some(elements) => elements.push(element),
        }
    }
}

impl<T: Clone> Elements<T> {
    fn push(&mut self, element: &T) {
        match self {
            Self::One(first) => *self = Self::Many(vec![first.clone(), element.clone()]),
            Self::Many(all) => all.push(element.clone()),
        }
    }
}

impl<T> From<Vec<T>> for Few<T> {
    fn from(all: Vec<T>) -> Self {
        Self((!all.is_empty()).then(|| Box::new(Elements::Many(all))).into())
    }
}

impl<T> Deref for Few<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self.0.get().map(Box::as_ref) {
            None => &[],
            Some(Elements::One(only)) => std::slice::from_ref(only),
            Some(Elements::Many(all)) => all,
        }
    }
}
