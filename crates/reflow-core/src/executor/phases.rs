//! Resolve, act and settle.

use crate::{Context, Error, ErrorKind, Node, Phase, Result, Settled};

#[inline]
pub(crate) fn phases<I: Send, O: Send, N>(
    node: &N,
    mut input: I,
    cx: &mut Context,
) -> impl Future<Output = Result<O>> + Send
where
    N: Node<I, O> + ?Sized,
{
    cx.enter(true).over(
        #[inline(always)]
        async move {
            cx.phase = Phase::Resolve;
            if let Err(error) = node.resolve(&mut input, cx).await {
                return Err(cx.unresolved(error));
            }
            cx.phase = Phase::Act;
            let outcome = node.act(input, cx).await;
            let (offer, outcome) = Offer::new(outcome, Phase::Act, cx)?;
            let verdict = node.settle(outcome, cx).await;
            offer.judged(verdict, cx)
        },
    )
}

/// An outcome that a settle is judging: the error, if it was one.
pub(crate) struct Offer(Option<Error>);

impl Offer {
    /// Fails with what no settle may see. An error that has no place yet arose in `phase`.
    #[inline(always)]
    pub fn new<O>(outcome: Result<O>, phase: Phase, cx: &mut Context) -> Result<(Self, Result<O>)> {
        let offered = match outcome {
            Ok(output) => (Self(None), Ok(output)),
            Err(error) if error.is_interruption() || error.0.skips_settle => return Err(error),
            Err(error) => {
                let error = cx.locate(error, phase);
                (Self(Some(error.clone())), Err(error))
            }
        };
        cx.phase = Phase::Settle;
        Ok(offered)
    }

    #[inline(always)]
    pub fn judged<O>(self, verdict: Result<Settled<O>>, cx: &mut Context) -> Result<O> {
        match verdict {
            Ok(Settled::Done(output)) => Ok(output),
            verdict => Err(self.turned_down(verdict.err(), cx)),
        }
    }

    /// Settle's own error, or else one for its [`Settled::Retry`], made of the step's hints and of
    /// the error that it was offered, if any.
    #[cold]
    fn turned_down(self, verdict: Option<Error>, cx: &mut Context) -> Error {
        if self.0.is_none() && !verdict.as_ref().is_some_and(Error::is_interruption) {
            cx.trace.detail().refused_output = true;
            cx.refuse_asked();
        }
        let error = verdict.unwrap_or_else(|| {
            // A link shares its step with earlier links, whose hints are not its reasons.
            let own = if cx.is_link { cx.notes.hints_left_at(cx.moment()) } else { usize::MAX };
            let hints = cx.trace.recording().hints();
            let reasons = Vec::from_iter(hints[hints.len().saturating_sub(own)..].iter().map(ToString::to_string));
            let summary =
                if reasons.is_empty() { "refused".into() } else { format!("refused ({})", reasons.join("; ")) };
            let refusal = Error::of(ErrorKind::Refused, summary).edit(|refusal| {
                (refusal.skips_settle, refusal.wants_retry) = (true, true);
                (refusal.wait, refusal.backs_off) =
                    self.0.as_ref().map_or((None, false), |error| (error.wait(), error.0.backs_off));
            });
            self.0.iter().fold(refusal, Error::after)
        });
        cx.locate(error, Phase::Settle)
    }
}

impl Context {
    /// An error from resolve ends the step.
    #[cold]
    pub(crate) fn unresolved(&self, error: Error) -> Error {
        self.locate(error, Phase::Resolve).edit(|error| error.skips_settle = !error.interrupts)
    }
}
