//! The limits of a limit's keys.

use std::collections::HashMap;

use super::Limit;

/// How many keys at rest keep what they have learnt, at least.
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct Keys {
    /// Each with the number of its last use.
    limits: HashMap<String, (Limit, u64)>,
    uses: u64,
    kept_by_last_sweep: usize,
}

impl Keys {
    pub fn get(&mut self, key: String, new: impl FnOnce() -> Limit) -> Limit {
        if self.limits.len() >= 2 * self.kept_by_last_sweep.max(REMEMBERED) {
            self.sweep();
        }
        self.uses += 1;
        let (limit, used) = self.limits.entry(key).or_insert_with(|| (new(), 0));
        *used = self.uses;
        limit.clone()
    }

    pub fn are_at_rest(&self) -> bool {
        self.limits.values().all(|(limit, _)| limit.is_at_rest())
    }

    fn sweep(&mut self) {
        let mut uses = Vec::from_iter(self.limits.values().map(|&(_, used)| used));
        let (_, &mut recent, _) = uses.select_nth_unstable(self.limits.len() - REMEMBERED);
        self.limits.retain(|_, (limit, used)| *used >= recent || !limit.is_at_rest());
        self.kept_by_last_sweep = self.limits.len();
        self.limits.shrink_to(2 * self.kept_by_last_sweep);
    }
}
