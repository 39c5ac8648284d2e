//! One run of an agent, turn by turn.

use reflow_core::{Context, Error, NodeExt, Result};
use serde::de::DeserializeOwned;

use super::{
    Agent, StepLimit,
    history::History,
    toolbox::{Toolbox, Turn},
    updates::Feed,
};
use crate::{
    ErrorClass, Message, ModelError, Prompt, REFUSED, Reply, Request, ToolChoice,
    model::Witness,
    saved::{Saved, Thread},
};

/// Models do end a turn with nothing, above all after a tool's result. The same request would get
/// the same reply.
const GO_ON: &str = "Your reply was empty. Go on, or give your answer.";

pub(super) struct Run<'a, 'h, T> {
    agent: &'a Agent<T>,
    tools: Toolbox<'a>,
    history: &'a mut History<'h>,
    thread: Thread,
    feed: Feed,
    witness: Witness,
    refusals: u32,
    last: Option<Slip>,
}

/// Why a reply that calls no tool did not end the agent.
#[derive(PartialEq)]
enum Slip {
    Empty,
    Refused,
}

impl<'a, 'h, T: DeserializeOwned + Send> Run<'a, 'h, T> {
    pub fn new(agent: &'a Agent<T>, tools: Toolbox<'a>, history: &'a mut History<'h>, cx: &Context) -> Result<Self> {
        let may_ask = !agent.approvals.rules.is_empty() || agent.tools.iter().any(|tool| tool.needs_approval);
        if may_ask && cx.journal().is_none() && agent.approvals.approver.is_none() {
            return Err(Error::permanent("a tool needs approval: run the agent in a job, or give it an `approver`"));
        }
        let thread = Thread::start(cx, may_ask);
        let thread = history.earlier().iter().try_fold(thread, |thread, message| thread.after(message))?;
        let witness = agent.asker.model.witness();
        Ok(Self { agent, tools, history, thread, feed: Feed::of(cx), witness, refusals: 0, last: None })
    }

    pub async fn answer(mut self, task: &impl Prompt, cx: &mut Context) -> Result<T> {
        let Agent { asker, answer, max_steps, .. } = self.agent;
        let (notes, files) = (asker.notes(cx), task.attachments());
        for step in 0..*max_steps {
            let system = answer.instruct(asker.system.render_boxed(cx).await?, !self.tools.is_empty())?;
            let text = task.render(cx).await?;
            if step == 0 {
                self.thread = self.thread.given(task, &text, &files)?;
            }
            let said = Some(text + &notes).filter(|text| !text.is_empty() || files.is_empty()).map(Message::User);
            let said = Vec::from_iter(said.into_iter().chain(files.iter().cloned().map(Message::Attachment)));
            let reply = self.ask(system, &said, cx).await?;
            self.feed.finish(&reply, answer.form());
            if let Some(answer) = self.take(reply, cx).await? {
                return Ok(answer);
            }
        }
        Err(Error::permanent(StepLimit { steps: *max_steps }))
    }

    /// Asks the model, with less of the history if it turns that down.
    async fn ask(&mut self, system: String, task: &[Message], cx: &mut Context) -> Result<Reply> {
        loop {
            let mut request = Request::default().system(system.clone());
            (request.messages, request.tools) = (self.history.around(task), self.tools.definitions());
            // Tools and an enforced schema exclude each other on some providers, so the last chance has no tools.
            let is_last_chance = self.last == Some(Slip::Refused) && self.refusals >= self.agent.corrections;
            if let Some(shape) = self.agent.answer.shape.as_ref().filter(|_| self.tools.is_empty() || is_last_chance) {
                request.schema = Some(shape.schema.clone());
                request.tool_choice = if self.tools.is_empty() { ToolChoice::Auto } else { ToolChoice::None };
            }
            let error = match self.call(request, cx).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            self.history.apply(self.history.remedy(&error).ok_or(error)?);
            if self.history.left_out() > 0 {
                cx.attribute("reflow.history.left_out", self.history.left_out());
            }
        }
    }

    async fn call(&self, request: Request, cx: &mut Context) -> Result<Reply> {
        let Agent { asker, answer, .. } = self.agent;
        // An error that has a remedy is saved too, so that a resumed agent sends what this one does.
        let keep = |error: &Error| {
            self.history.remedy(error)?;
            Some(error.downcast_ref::<ModelError>()?.class().as_str().to_owned())
        };
        let restore = |class: String| {
            let is_too_long = class == ErrorClass::ContextTooLong.as_str();
            let class = if is_too_long { ErrorClass::ContextTooLong } else { ErrorClass::BadRequest };
            ModelError::new(class, "so it was on an earlier attempt").classed()
        };
        // A reply that fails the agent is turned down here, so that another attempt asks for a new one.
        let judge = |reply| self.judge(reply);
        let saved = Saved { thread: self.thread.clone(), judge, keep, restore };
        let model = NodeExt::retry(&asker.model, asker.retry.clone()).wrap(saved);
        let options = |_: &Context| self.witness.attend(self.feed.listen(answer.form()));
        let reply = cx.run(&model.with_options(options), request).await;
        self.witness.testify(cx);
        reply
    }

    fn judge(&self, reply: Reply) -> Result<Reply> {
        let Agent { answer, reminder, corrections, .. } = self.agent;
        if !reply.calls().is_empty() || reminder.is_some() {
            return Ok(reply);
        }
        if reply.text().trim().is_empty() {
            if self.last == Some(Slip::Empty) {
                return Err(ModelError::new(ErrorClass::Malformed, "it was empty twice in a row").classed());
            }
        } else if self.refusals >= *corrections {
            let count = self.refusals + 1;
            answer.read(reply.text()).map_err(|reason| format!("refused, after {count} answers: {reason}"))?;
        }
        Ok(reply)
    }

    /// Adds a reply to the history, with all that answers it.
    async fn take(&mut self, reply: Reply, cx: &mut Context) -> Result<Option<T>> {
        let Agent { answer, reminder, approvals, .. } = self.agent;
        self.thread = self.thread.then(&(reply.text(), reply.calls()))?;
        self.last = None;
        let (responses, ending) = match (reply.calls(), reminder) {
            ([], Some(reminder)) => (vec![Message::User(reminder.clone())], None),
            ([], None) if reply.text().trim().is_empty() => {
                self.last = Some(Slip::Empty);
                (vec![Message::User(GO_ON.into())], None)
            }
            ([], None) => match answer.read(reply.text()) {
                Ok(answer) => (Vec::new(), Some(answer)),
                Err(reason) => {
                    (self.refusals, self.last) = (self.refusals + 1, Some(Slip::Refused));
                    cx.hint(REFUSED, &reason);
                    (vec![Message::User(answer.correction(&reason))], None)
                }
            },
            (calls, _) => {
                let turn = Turn { thread: &self.thread, feed: &self.feed, approvals };
                self.tools.run(calls, &turn, answer, cx).await?
            }
        };
        self.history.steps.push(Message::Assistant(reply));
        self.history.steps.extend(responses);
        Ok(ending)
    }
}
