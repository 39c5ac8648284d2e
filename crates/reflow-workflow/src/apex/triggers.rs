//! Gates that name their stage, as in `trigger: after:architecture`.

use std::collections::{BTreeMap, HashMap};

use super::config::DeclaredGate;
use crate::diagnostic::{Problems, Severity};
use crate::model::{Gate, Stage};

/// The stage that a trigger names, and whether the gate comes after it.
fn read(trigger: &str) -> Option<(&str, bool)> {
    let (word, rest) = trigger.split_once(':')?;
    match (word.trim().to_lowercase().as_str(), rest.rsplit_once(':')) {
        ("before", _) => Some((rest.trim(), false)),
        ("after", _) => Some((rest.trim(), true)),
        ("stage", Some((stage, event))) if event.trim() == "completed" => Some((stage.trim(), true)),
        _ => None,
    }
}

/// Gives each required gate to the stage that its trigger names. The config's gates are for all
/// workflows, so one of those may name a stage that this workflow lacks.
pub(super) fn attach(
    gates: &HashMap<&str, &DeclaredGate>,
    own: &[DeclaredGate],
    stages: &mut [&mut Stage],
    problems: &Problems,
) {
    for (&id, declared) in BTreeMap::from_iter(gates).into_iter().filter(|(_, declared)| declared.waits) {
        let has_gate = |stage: &Stage| stage.gate.as_ref().is_some_and(|gate| gate.id == id);
        let find = |name: &str| stages.iter().position(|stage| stage.name == name);
        let trigger = read(&declared.trigger);
        if let Some((position, after)) = trigger.and_then(|(name, after)| Some((find(name)?, after))) {
            let name = stages[position].name.clone();
            // Nobody is asked twice where the stages' own `gate` already stands in that place.
            let mut next = stages.iter().filter(|stage| stage.depends_on.contains(&name)).peekable();
            let is_there = match after {
                true => next.peek().is_some() && next.all(|stage| has_gate(stage) && stage.condition.is_none()),
                false => has_gate(stages[position]),
            };
            if !is_there {
                stages[position].triggered.push(Gate { stage: name, after, ..declared.gate.clone() });
            }
        } else if stages.iter().any(|stage| has_gate(stage)) {
            continue;
        } else if let Some(near) =
            trigger.and_then(|(name, _)| problems.suggest(name, stages.iter().map(|stage| &stage.name)))
        {
            problems.add(
                Severity::Error,
                &declared.at,
                format!("the trigger of the gate `{id}` names no stage"),
                Some(near),
            );
        } else if let Some(name) = declared.trigger.split([':', ' ']).find(|part| find(part).is_some()) {
            problems
                .error(&declared.at, format!("the gate `{id}` needs the trigger `before:{name}` or `after:{name}`"));
        } else if own.iter().any(|own| own.gate.id == id) {
            problems.warn(&declared.at, format!("the gate `{id}` pauses nothing until a stage says `gate: {id}`"));
        }
    }
}
