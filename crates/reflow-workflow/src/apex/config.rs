//! `.apex/config.yaml`, and the gates that it shares with workflow files.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::allowed::Rule;
use crate::diagnostic::{Location, Problems, Severity, nearest};
use crate::field::{Field, Text};
use crate::generator::Generator;
use crate::model::{CostLimit, Gate, Limits};
use crate::yaml::{self, Document};

pub(super) const MAX_RETRIES: u32 = 100;
const DEFAULT_RETRIES: u32 = 2;
const DEFAULT_TURNS: u32 = 50;
const ALIASES: [(&str, &str); 4] = [
    ("opus", "anthropic/claude-opus-5-5"),
    ("sonnet", "anthropic/claude-sonnet-5-5"),
    ("haiku", "anthropic/claude-haiku-4-5"),
    ("inherit", "sonnet"),
];

pub(super) struct Config {
    /// Lines about the project, for prompts.
    pub facts: String,
    pub default_workflow: Option<Text>,
    pub disabled_agents: Vec<String>,
    pub gates: Vec<DeclaredGate>,
    pub allowed: Vec<Rule>,
    pub limits: Limits,
    pub max_turns: u32,
    pub retries: u32,
    models: BTreeMap<String, Text>,
}

impl Config {
    pub fn read(home: &Path, problems: &Problems) -> Self {
        let mut config = Self {
            facts: String::new(),
            default_workflow: None,
            disabled_agents: Vec::new(),
            gates: Vec::new(),
            allowed: Vec::new(),
            limits: Limits { cost: Some(CostLimit::by_default(Location::start_of(home))), ..Limits::default() },
            max_turns: DEFAULT_TURNS,
            retries: DEFAULT_RETRIES,
            models: BTreeMap::new(),
        };
        if let Some(document) =
            yaml::with_extension(&home.join("config")).and_then(|path| Document::read(&path, problems))
        {
            config.fill(document.root(problems));
        }
        for model in config.models.values() {
            config.generator(model, home, problems);
        }
        config
    }

    fn fill(&mut self, root: Field<'_>) {
        let root = root.with_keys(&[
            "version",
            "project",
            "workflow",
            "models",
            "agents",
            "limits",
            "gates",
            "autonomy",
            "permissions",
            "workspace",
            "git",
            "api",
        ]);
        let facts = [
            ("name", "Project"),
            ("language", "Language"),
            ("framework", "Framework"),
            ("testCommand", "Test with"),
            ("lintCommand", "Lint with"),
            ("buildCommand", "Build with"),
        ];
        let project = root.get("project").with_keys(&facts.map(|(key, _)| key));
        self.facts = facts
            .iter()
            .filter_map(|(key, label)| Some(format!("{label}: {}\n", project.get(key).string()?)))
            .collect();
        self.default_workflow = root.get("workflow").with_keys(&["default"]).get("default").name();
        self.models =
            root.get("models").entries().filter_map(|alias| Some((alias.key.to_lowercase(), alias.name()?))).collect();
        let agents = root.get("agents").with_keys(&["enabled", "disabled"]);
        self.disabled_agents = agents.get("disabled").names().into_iter().map(|name| name.value).collect();

        let autonomy = root.get("autonomy");
        self.gates = [root, autonomy].into_iter().flat_map(|parent| read_gates(parent.get("gates"))).collect();
        check_autonomy(autonomy);
        let rules = root.get("permissions");
        for other in rules.entries().filter(|entry| entry.key != "allow") {
            other.error(format!("`{}` is not supported: list what may run under `allow`", other.key));
        }
        self.allowed = rules.get("allow").names().iter().filter_map(|rule| Rule::read(rule, root.problems)).collect();
        let strategy = root.get("workspace").or_key("defaultStrategy");
        if let Some(strategy_name) = strategy.string().filter(|name| name != "none") {
            strategy.error(format!("`{strategy_name}` isolation is not supported: stages work in the project itself"));
        }
        self.fill_limits(root.get("limits"));
    }

    fn fill_limits(&mut self, limits: Field<'_>) {
        let limits = limits.with_keys(&[
            "maxTurns",
            "maxRetries",
            "retryDelayMs",
            "retryBackoffFactor",
            "maxTokensPerTask",
            "maxCostPerTask",
            "dailyBudget",
            "commandTimeout",
            "maxConcurrentTasks",
        ]);
        self.max_turns = limits.get("maxTurns").count(1, u32::MAX).unwrap_or(DEFAULT_TURNS);
        self.retries = limits.get("maxRetries").count(0, MAX_RETRIES).unwrap_or(DEFAULT_RETRIES);
        self.limits = Limits {
            tokens: limits.get("maxTokensPerTask").count(1, u32::MAX),
            cost: CostLimit::or_default(limits.get("maxCostPerTask")),
            daily: CostLimit::read(limits.get("dailyBudget")),
            command_timeout: limits.get("commandTimeout").duration("seconds", 1.0),
            concurrent_runs: limits.get("maxConcurrentTasks").count(1, u32::MAX),
            retry_delay: limits
                .get("retryDelayMs")
                .count(0, 3_600_000)
                .map(|millis| std::time::Duration::from_millis(millis.into())),
            retry_factor: limits.get("retryBackoffFactor").number(),
        };
        if self.limits.retry_factor.is_some_and(|factor| !(1.0..=100.0).contains(&factor)) {
            limits.get("retryBackoffFactor").error("`retryBackoffFactor` must be a number from 1 to 100");
        }
    }

    /// Follows aliases, the config's before the built-in ones, until one names a model.
    pub fn generator(&self, model: &Text, home: &Path, problems: &Problems) -> Option<Generator> {
        let mut model = model.clone();
        for _ in 0..=self.models.len() + ALIASES.len() {
            let alias = model.value.to_lowercase();
            let built_in = ALIASES.iter().find(|(name, _)| *name == alias);
            match (self.models.get(&alias).filter(|target| target.value != model.value), built_in) {
                (Some(target), _) => model = target.clone(),
                (None, Some((_, target))) => model.value = (*target).to_owned(),
                _ if alias.contains('/') => return Generator::read(&model, home, problems),
                _ if alias.starts_with("claude-") => model.value.insert_str(0, "anthropic/"),
                _ => {
                    let known = self.models.keys().map(String::as_str).chain(ALIASES.map(|(name, _)| name));
                    let message =
                        format!("unknown model `{}`: it is neither an alias nor `provider/model`", model.value);
                    problems.add(Severity::Error, &model.at, message, problems.suggest(&model.value, known));
                    return None;
                }
            }
        }
        problems.error(&model.at, "model aliases form a cycle");
        None
    }
}

/// A level may stand at any depth, as under `overrides`.
fn check_autonomy(field: Field<'_>) {
    if field.is_map() {
        return field.entries().filter(|entry| entry.key != "gates").for_each(check_autonomy);
    }
    match field.json() {
        Value::Array(_) => field.items().for_each(check_autonomy),
        Value::String(level)
            if level.trim().eq_ignore_ascii_case("manual") || nearest(level.trim(), ["manual"]).is_some() =>
        {
            field.error("`manual` autonomy is not supported: put a `gate` on each stage that needs approval");
        }
        _ => {}
    }
}

impl CostLimit {
    pub fn or_default(field: Field<'_>) -> Option<Self> {
        if field.is_set() { Self::read(field) } else { Some(Self::by_default(field.at())) }
    }

    /// Zero turns the limit off.
    pub fn read(field: Field<'_>) -> Option<Self> {
        field.number().filter(|&dollars| dollars > 0.0).map(|dollars| Self {
            dollars,
            at: field.at(),
            is_default: false,
        })
    }
}

pub(super) struct DeclaredGate {
    pub gate: Gate,
    pub waits: bool,
    pub trigger: String,
    pub at: Location,
}

pub(super) fn read_gates(list: Field<'_>) -> Vec<DeclaredGate> {
    let read = |item: Field<'_>| {
        let item = item.with_keys(&[
            "id",
            "name",
            "description",
            "trigger",
            "required",
            "autoApprove",
            "approvers",
            "timeout",
            "tags",
        ]);
        let id = item.get("id").name().or_else(|| item.get("name").required().name())?;
        let gate = Gate {
            id: id.value,
            stage: String::new(),
            after: false,
            results: BTreeMap::new(),
            description: item.get("description").string().unwrap_or_default(),
            approvers: item.get("approvers").names().into_iter().map(|name| name.value).collect(),
            timeout: item.get("timeout").duration("minutes", 60.0),
        };
        let (required, approves_itself) = (item.get("required").flag(), item.get("autoApprove").flag());
        let trigger = item.get("trigger").string().unwrap_or_default();
        Some(DeclaredGate { gate, trigger, waits: required != Some(false) && approves_itself != Some(true), at: id.at })
    };
    list.items().filter_map(read).collect()
}
