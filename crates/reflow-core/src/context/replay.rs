//! Moving context between a running step, an [`Envelope`] and the items of a stream.

use std::sync::Arc;

use super::Context;
use crate::notes::Notes;
use crate::path::{Counted, Position};
use crate::trace::Frozen;
use crate::{Envelope, Node, Path, Result, Segment, Trace};

impl Context {
    /// [Runs](Self::run) a node, and returns its output with a copy of just the hints, tags and
    /// steps that it added. Store that, and [`replay`](Self::replay) can stand in for the node.
    pub async fn capture<I: Send, O: Send>(&mut self, node: &impl Node<I, O>, input: I) -> Result<Envelope<O>> {
        let place = self.place(node.name());
        let mut fork = self.branch(1);
        let branch = &mut fork[0];
        let value = branch.run_at(&place, node, input).await?;
        Ok(Envelope {
            value,
            context: Box::new(Self { trace: branch.trace.excerpt(0), notes: branch.notes.excerpt(), ..Self::root() }),
        })
    }

    /// Adds an envelope's hints, tags and steps to the current step, and returns its value. The
    /// steps keep their times, and observers are not told of them.
    ///
    /// Of an item of a stream it adds what the item has gained since its source.
    pub fn replay<T>(&mut self, envelope: Envelope<T>) -> T {
        self.trace.adopt(envelope.context.trace);
        self.notes.append(envelope.context.notes.excerpt(), self.is_marked);
        envelope.value
    }

    /// An envelope that starts where this step stands: with its hints, tags, path and options.
    ///
    /// It lets a stream, a pool or a spawned task run on behalf of a node. Observers see their
    /// steps as children of this one; to have them in the trace, [`replay`](Self::replay) the results.
    pub fn envelope<T>(&mut self, value: T) -> Envelope<T> {
        self.announce();
        let number = self.tallies.next(self.trace.depth(), Counted::Envelopes);
        let segment = (number > 1).then(|| Segment::new("".into(), number));
        let mut base = self.trace.path();
        base.0.extend(segment.clone());
        let tags = self.tags().map(|(key, value)| (key.to_owned().into(), value.to_owned()));
        let mut context = Self {
            trace: Frozen::for_items(Trace::default(), base).go_on(),
            notes: Notes::from_parts(self.hints().cloned(), tags).freeze(),
            scope: self.scope.clone(),
            ..Self::root()
        };
        context.scope.anchor = self.scope.anchor.as_ref().map(|anchor| anchor.beside(segment, None));
        context.clock.is_off = self.clock.is_off;
        context.hidden_depth = self.hidden_depth + self.trace.depth();
        Envelope { value, context: Box::new(context) }
    }
}

/// The context that all the items of a stream start from.
pub(crate) struct Origin {
    trace: Arc<Frozen>,
    rest: Box<Context>,
}

impl Origin {
    pub fn new(mut context: Box<Context>) -> Self {
        context.notes.compact();
        context.notes = std::mem::take(&mut context.notes).freeze();
        Self { trace: Frozen::for_items(std::mem::take(&mut context.trace), Path::default()), rest: context }
    }

    #[inline]
    pub fn item(&self, position: Option<Position>) -> Box<Context> {
        let Context { notes, scope, hidden_depth, clock, .. } = &*self.rest;
        let mut item = Box::new(Context {
            trace: self.trace.go_on(),
            notes: notes.clone(),
            scope: scope.clone(),
            position,
            hidden_depth: *hidden_depth,
            ..Context::root()
        });
        // A stream can outlive any one setting of a clock, so each item sets its own.
        item.clock.is_off = clock.is_off;
        item
    }
}
