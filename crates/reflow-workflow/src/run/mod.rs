//! A definition compiled to core's DAG.

mod action;
mod calls;
mod check;
mod clock;
mod compile;
mod input;
mod limits;
mod options;
mod outputs;
mod render;
mod report;
mod servers;
mod session;
mod stage;
mod status;
mod work;

use std::fmt;
use std::sync::Arc;

use reflow_core::{Context, Dag, Error, Name, NamedDag, Node, Result, Shape};

pub use action::ACTION;
use compile::Compiler;
pub use input::Input;
use limits::Limits;
pub use options::{Answers, Options, Permission, Question, User};
use report::Ledger;
pub use report::{Progress, Report, Status, StepReport};
use session::Session;
use stage::Handed;

use crate::diagnostic::{Diagnostic, Invalid, Problems};
use crate::model::{Definition, StageInput, StageNode, StageOutput};
use crate::registry::Registry;

/// A workflow that is ready to run: a node like any other.
///
/// A stage starts once its dependencies have succeeded or been skipped. When one fails, those that
/// are running finish, no other starts, and the run fails with the first cause.
pub struct Workflow {
    definition: Arc<Definition>,
    stages: Dag<Arc<Ledger>, Vec<(Name, Handed)>>,
    limits: Limits,
    warnings: Vec<Diagnostic>,
}

impl Workflow {
    pub(crate) fn compile(registry: &Registry, definition: &Definition, options: Options) -> Result<Self, Invalid> {
        let problems = Problems::default();
        definition.check_options(&options, &problems);
        let limits = Limits::new(definition, &options);
        let mut compiler = Compiler::new(registry, definition, options, &problems);
        let mut dag = NamedDag::new(&definition.name);
        for (position, stage) in definition.stages.iter().enumerate() {
            if let Some(node) = compiler.stage(position) {
                dag.add(&stage.name, &stage.depends_on, node);
            }
        }
        let (_, warnings) = problems.finish(Some(()))?;
        let dag = dag.build().map_err(|error| Invalid::at(&definition.at, error.to_string()))?;
        Ok(Self { definition: Arc::new(definition.clone()), stages: dag.finish_running(), limits, warnings })
    }

    /// What it was compiled from.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// The definition's warnings, as they stand under the options that it was compiled with.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }
}

impl Node<Input, Report> for Workflow {
    async fn act(&self, input: Input, cx: &mut Context) -> Result<Report> {
        let checked = self.definition.check(&input).map_err(Error::permanent);
        let ledger = Ledger::open(self.definition.clone(), &self.limits, input);

        let outcome = match checked {
            // The DAG needs no step of its own: stages sit directly under the workflow.
            Ok(()) => self.stages.act(ledger.clone(), cx).await.map(drop),
            refusal => refusal,
        };
        ledger.close(outcome.as_ref().err());
        outcome.map(|()| ledger.report())
    }

    fn name(&self) -> Name {
        (&self.definition.name).into()
    }

    fn shape(&self) -> Shape {
        self.definition.shape()
    }
}

impl fmt::Debug for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workflow").field("name", &self.definition.name).finish_non_exhaustive()
    }
}
