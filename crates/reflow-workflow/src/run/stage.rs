//! One step of the DAG: condition, gate, work, and the record of how it went.

use std::collections::BTreeSet;
use std::sync::Arc;

use reflow_core::{BoxNode, Context, Error, ErrorKind, Inputs, Node, NodeExt, Result, RunOptions};

use super::report::{Ledger, lock};
use super::{StageInput, StageNode, Status};
use crate::model::{Gate, Stage};

/// The stages whose results a dependent gets: the stage itself or, if it was skipped, those it got.
pub(super) type Handed = BTreeSet<usize>;

/// A run and the position of a stage in it. An agent finds one for each workflow around it.
#[derive(Clone)]
pub(super) struct Place(pub Arc<Ledger>, pub usize);

pub(super) struct Step {
    pub position: usize,
    pub stage: Arc<Stage>,
    /// The position of the stage behind each of the condition's references.
    pub sources: Vec<Option<usize>>,
    pub gate: Option<BoxNode<Gate, ()>>,
    pub work: StageNode,
}

impl Node<Inputs<Arc<Ledger>, Handed>, Handed> for Step {
    async fn act(&self, inputs: Inputs<Arc<Ledger>, Handed>, cx: &mut Context) -> Result<Handed> {
        let ledger = &inputs.input;
        ledger.set(self.position, Status::Running);
        let handed = inputs.outputs.into_iter().flat_map(|(_, handed)| handed).collect();
        self.run(ledger, handed, cx).await.inspect_err(|error| {
            let status = match error.kind() {
                ErrorKind::Paused => Status::Paused,
                _ if error.is_interruption() => Status::Cancelled,
                _ => Status::Failed,
            };
            ledger.set(self.position, status);
        })
    }
}

impl Step {
    async fn run(&self, ledger: &Arc<Ledger>, handed: Handed, cx: &mut Context) -> Result<Handed> {
        if let Some(condition) = &self.stage.condition {
            let state = lock(&ledger.state);
            let find = |reference: usize| {
                state.outputs[self.sources[reference]?].as_ref()?.outputs.get(&condition.references[reference].output)
            };
            let holds = condition
                .holds(ledger.task.as_deref(), !ledger.definition.version.is_first(), find)
                .map_err(Error::permanent)?;
            drop(state);
            if !holds {
                cx.attribute(super::status::CONDITION, false);
                cx.skip(format!("`{}` is false", condition.source.trim()));
                ledger.set(self.position, Status::Skipped);
                return Ok(handed);
            }
        }
        self.pass_gates(false, ledger, &handed, cx).await?;
        let limited = (&self.work).with_options(|_| {
            let place = Place(ledger.clone(), self.position);
            RunOptions::new().observe(ledger.meter.clone()).extension(ledger.budget.clone()).extension(place)
        });
        let output = cx.run(&limited, self.input(ledger, &handed)).await?;
        ledger.deliver(self.position, output);
        let own = Handed::from([self.position]);
        self.pass_gates(true, ledger, &own, cx).await?;
        ledger.set(self.position, Status::Succeeded);
        Ok(own)
    }

    async fn pass_gates(&self, after: bool, ledger: &Ledger, judged: &Handed, cx: &mut Context) -> Result<()> {
        let Some(decide) = &self.gate else { return Ok(()) };
        for gate in self.stage.gates() {
            if gate.after == after {
                cx.run(decide, Gate { results: self.input(ledger, judged).results, ..gate.clone() }).await?;
            }
        }
        Ok(())
    }

    fn input(&self, ledger: &Ledger, handed: &Handed) -> StageInput {
        let state = lock(&ledger.state);
        let result = |&position: &usize| {
            Some((ledger.definition.stages[position].name.clone(), state.outputs[position].clone()?))
        };
        StageInput {
            stage: self.stage.name.clone(),
            description: self.stage.description.clone(),
            task: ledger.task.clone(),
            variables: state.variables.clone(),
            results: handed.iter().filter_map(result).collect(),
        }
    }
}
