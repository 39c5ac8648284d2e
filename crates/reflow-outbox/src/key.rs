//! What tells one input of a durable step or a wait from another.

use std::sync::LazyLock;

use reflow_core::Fingerprint;
use serde::{Deserialize, Serialize};

/// The input itself.
#[derive(Clone, Copy, Debug)]
pub struct Whole;

/// What a function makes of the input.
#[derive(Clone, Copy, Debug)]
pub struct Part<F>(pub(crate) F);

#[diagnostic::on_unimplemented(
    message = "`{I}` is not `Serialize`, so a checkpoint or a wait cannot be tied to it",
    note = "derive `Serialize`, or say what makes two inputs the same: `.key(|input| input.id)`"
)]
pub trait Key<I>: Send + Sync {
    fn of(&self, input: &I) -> impl Serialize;
}

#[diagnostic::do_not_recommend]
impl<I: Serialize> Key<I> for Whole {
    fn of(&self, input: &I) -> impl Serialize {
        input
    }
}

/// Every key has this one outline, which tells it from a whole input.
#[derive(Serialize, Deserialize)]
pub(crate) struct Keyed<K> {
    #[serde(rename = "$key")]
    pub key: Option<K>,
}

impl<I, K: Serialize, F: Fn(&I) -> K + Send + Sync> Key<I> for Part<F> {
    fn of(&self, input: &I) -> impl Serialize {
        Keyed { key: Some((self.0)(input)) }
    }
}

pub(crate) fn is_key(input: &Fingerprint) -> bool {
    static OUTLINE: LazyLock<Option<u32>> = LazyLock::new(|| Fingerprint::of(&Keyed { key: Some(()) }).ok()?.outline());
    input.outline() == *OUTLINE
}
