//! The program's own nodes and tools, which files may name.

use std::collections::BTreeMap;

use reflow_llm::AgentTool;

use crate::model::StageNode;

#[derive(Clone, Default)]
pub(crate) struct Registry {
    pub agents: BTreeMap<String, StageNode>,
    pub tools: BTreeMap<String, AgentTool>,
}
