#![doc = include_str!("../README.md")]

mod allowed;
mod apex;
mod condition;
mod diagnostic;
mod field;
mod generator;
mod init;
mod literal;
mod loader;
mod locate;
mod model;
mod nerve;
mod plan;
mod registry;
mod run;
mod shell;
mod template;
mod tools;
mod trigger;
mod variables;
mod yaml;

pub use diagnostic::{Diagnostic, Invalid, Location, Severity};
pub use generator::Generator;
pub use init::init;
pub use loader::Loader;
pub use model::{Definition, Gate, StageInput, StageNode, StageOutput};
pub use plan::PlannedStage;
pub use run::{
    ACTION, Answers, Input, Options, Permission, Progress, Question, Report, Status, StepReport, User, Workflow,
};
pub use trigger::Trigger;
pub use variables::Variable;
