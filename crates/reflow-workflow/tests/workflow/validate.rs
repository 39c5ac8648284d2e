use reflow_workflow::{Loader, Trigger, init};

use crate::support::{Folder, WORKFLOW, assert_has, example};

#[test]
fn every_problem_is_reported_with_its_place_and_near_name() {
    let stages = "  - name: plan
    agent: wroker
    outputs: [risky]
  - name: build
    agent: worker
    depends_on: [plan]
    dependsOn: [plna]
    condition: outputs.plan.risk == true
    timeout: soon
    gate: legal
    colour: red
  - name: plan
    agent: worker
";
    assert_eq!(
        Folder::apex("Raed, WebFetch", stages).problems(),
        [
            ".apex/agents/worker.md:3:8: error: unknown tool `Raed`; did you mean `Read`?",
            ".apex/agents/worker.md:3:8: warning: the tool `WebFetch` is not supported, so the agent works without it",
            ".apex/workflows/main.yaml:4:12: error: unknown agent `wroker`; did you mean `worker`?",
            ".apex/workflows/main.yaml:8:5: error: unknown key `depends_on`; did you mean `dependsOn`?",
            ".apex/workflows/main.yaml:9:17: error: unknown stage `plna`; did you mean `plan`?",
            ".apex/workflows/main.yaml:10:16: error: unknown output `risk` of the stage `plan`; did you mean `risky`?",
            ".apex/workflows/main.yaml:11:14: error: `timeout` must be a number of seconds, above 0 and within a year",
            ".apex/workflows/main.yaml:12:11: error: unknown gate `legal`",
            ".apex/workflows/main.yaml:13:5: warning: unknown key `colour` is ignored",
            ".apex/workflows/main.yaml:14:11: error: the stage `plan` is already defined on line 3",
        ]
    );
}

#[test]
fn habits_from_other_formats_are_pointed_the_right_way() {
    for (stages, cause) in [
        ("- {name: a, agent: worker, needs: b}", "warning: unknown key `needs` is ignored; did you mean `dependsOn`?"),
        ("- {name: a, agent: worker, outputs: [plan: the plan]}", "`outputs` must be a list of plain names"),
        ("  a: {agent: worker}", "start each stage with `- name:`"),
        ("- {name: a, agent: claude}", "unknown agent `claude` (known: worker)"),
        ("- {name: a, agent: worker, outputs: plan, inputs: plans}", "did you mean `plan`?"),
    ] {
        Folder::apex("", stages).assert_problem(cause);
    }
    assert_eq!(Folder::apex("", "- {name: a, agent: worker, condition: '', inputs: README.md}").problems(), [""; 0]);
}

#[test]
fn each_cycle_is_reported_with_its_path() {
    let stages = "- {name: a, agent: worker, dependsOn: b}\n- {name: b, agent: worker, dependsOn: a}\n- {name: c, agent: worker, dependsOn: c}";
    assert_eq!(
        Folder::apex("", stages).problems(),
        [
            ".apex/workflows/main.yaml:3:39: error: stages depend on each other in a cycle: a -> b -> a",
            ".apex/workflows/main.yaml:5:39: error: stages depend on each other in a cycle: c -> c",
        ]
    );
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = Folder::apex(
        "[Read]",
        "- {name: '1.10', agent: worker, outputs: [x]}\n- {name: b, agent: worker, dependsOn: ['1.10'], retries: 1}",
    );
    let messy = Folder::new(&[
        (".apex/config.yml", "\u{feff}limits:\r\n  maxRetries: '0'\r\n"),
        (".apex/agents/other-name.md", "\u{feff}\r\n--- \r\nname: worker\r\ntools: Read,\r\n---\r\nDo the work.\r\n"),
        (
            ".apex/workflows/x.yml",
            "\u{feff}---\r\nname: main\r\nstages:\r\n- &base\r\n  name: 1.10\r\n  agent: worker\r\n  outputs: x\r\n  gate:\r\n\
             - <<: *base\r\n  name: b\r\n  outputs: []\r\n  dependsOn: 1.10\r\n  maxRetries: 1\r\n",
        ),
    ]);
    let [clean, messy] = [clean, messy].map(|folder| serde_json::to_value(folder.load()).unwrap());
    for part in ["/stages", "/agents/worker/system", "/agents/worker/tools"] {
        assert_eq!(clean.pointer(part).unwrap(), messy.pointer(part).unwrap());
    }
}

#[test]
fn files_past_the_limits_are_refused() {
    let levels = (1..6).map(|level| format!("  l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)));
    for (text, cause) in [
        ("#".repeat(17 << 20), "larger than 16 MiB"),
        (format!("task: {}{}", "[".repeat(40), "]".repeat(40)), "nested more than 32 levels"),
        (format!("task: &a x\nusing: [{}]", "*a,".repeat(20_001)), "more than 20000 aliases"),
        (format!("defaults:\n  l0: &l0 x\n{}", levels.collect::<String>()), "once its aliases are expanded"),
    ] {
        Folder::agent(&text).assert_problem(cause);
    }
}

#[test]
fn bad_nerve_files_name_their_cause() {
    for (text, cause) in [
        ("", "an agent needs"),
        ("task: a\ntask: b", "agent.yml:2:1: error: invalid YAML"),
        ("task: {{ food }}", "put quotes around"),
        ("agent:\u{a0}a\ntask: b", "line 1 has a no-break space"),
        ("task: 'x {% if %}'", "agent.yml:1:7: error: invalid template"),
        ("task: Note: this", "put quotes around text that has a `:`"),
        ("task: '{{ x is not evn }}'", "unknown test `evn`"),
        ("task: '{{ x | uper }}'", "unknown filter `uper`"),
        (&format!("task: '{{{{ a{} }}}}'", "+a".repeat(100_000)), "more than 500 words"),
        (&format!("task: '{{{{ a{} }}}}{{{{ b() }}}}'", "+a".repeat(245)), "unknown function"),
        (&format!("task: 'x{}'", "{% if a %}".repeat(10_000)), "invalid template"),
        (&format!("task: 'x{{% if a %}}{}{{% endif %}}'", "{% elif a %}".repeat(10_000)), "more than 100 `elif`"),
        ("task: '{{ now() }}'", "unknown function or tool `now`"),
        ("task: '{% include name %}'", "must be named in quotes"),
        ("task: x {% include 'gone.md' %}", "cannot include `gone.md`"),
        ("task: x {% include 'agent.yml' %}", "cycle"),
        ("using: filesytem", "did you mean `filesystem`?"),
        ("using: [computer]", "error: the `computer` namespace is not supported"),
        ("using: anytool", "Python tools are not supported"),
        ("tools: [{path: tools.py}]", "Python tools are not supported"),
        ("tools: [{name: a, tool: ls, mime: image/png}]", "images are not supported"),
        ("tools: [{name: a b}]", "tool names"),
        ("using: task\ntools: [{name: task_failed}]", "already has a tool"),
        ("mcp: {a: {url: 'http://127.0.0.1/sse'}}", "SSE is not supported"),
        ("using: shell\njail: {shell: [.]}", "error: `shell` cannot be jailed"),
        ("mcp: {a: {command: nerve, args: [serve, nobody, --mcp]}}", "there is no agent `nobody`"),
        ("mcp: {a: {command: nerve, args: [serve, ., --sse]}}", "`--sse` is not supported"),
        ("mcp: {a: {command: x, env: {A: '{{ b | upper }}'}}}", "only the name of an environment variable"),
        ("generator: gpt-4o", "provider/model"),
        ("system_prompt: x", "Nerve 0.x agents are not supported"),
    ] {
        Folder::agent(text).assert_problem(cause);
    }
    Folder::agent("task: x").with("tools.py", "").assert_problem("tools.py:1:1: error: Python tools");
    Folder::new(&[("workflow.yml", "name: x\ntasks: {a: {}}")]).assert_problem("Nerve 0.x workflows are not supported");
    Folder::new(&[("workflow.yml", "name: x\nactors: {writter: {}}"), ("writer.yml", "task: x")])
        .assert_problem("did you mean `writer`?");
}

#[test]
fn safety_settings_that_cannot_be_kept_are_errors() {
    let project = || Folder::apex("", "- {name: a, agent: worker}\n");
    for (config, cause) in [
        ("workspace: {defaultStrategy: container}", "error: `container` isolation is not supported"),
        ("autonomy: {default: manual}", "error: `manual` autonomy"),
        ("autonomy: Manual", "error: `manual` autonomy"),
        ("workspace: worktree", "error: `worktree` isolation is not supported"),
        ("models: {sonnet: gpt-4o}", "neither an alias nor `provider/model`"),
        ("agents: {disabled: worker}", "error: the config disables the agent `worker`"),
        ("models: {sonnet: fast, fast: sonnet}", "aliases form a cycle"),
        ("workflow: {default: mian}", "did you mean `main`?"),
        ("permissions: {deny: Bash}", "error: `deny` is not supported"),
    ] {
        project().with(".apex/config.yaml", config).assert_problem(cause);
    }
    Folder::apex("", "- {name: a, agent: worker}\nisolation: {mode: full}")
        .assert_problem("error: container isolation");
}

#[test]
fn triggers_are_parsed() {
    let with = |triggers: &str| Folder::apex("", &format!("- {{name: a, agent: worker}}\ntrigger: {triggers}"));
    let cron = |expression: &str| Trigger::Cron(expression.into());
    assert_eq!(
        with("[manual, 'apex:ship', 'github:issue', cron: daily, 'cron:*/5 * * * *']").load().triggers(),
        [
            Trigger::Manual,
            Trigger::Command("ship".into()),
            Trigger::GithubIssue,
            cron("0 0 * * *"),
            cron("*/5 * * * *")
        ]
    );
    with("cron:dayly").assert_problem("did you mean `daily`?");
    with("github:push").assert_problem("warning: unknown trigger");
}

#[test]
fn a_broken_file_hides_no_other_workflow() {
    let folder = Folder::apex("", "- {name: a, agent: worker}")
        .with(".apex/workflows/bad.yaml", "name: [")
        .with(".apex/agents/odd.md", "text")
        .with("src/x", "");
    let listed = Loader::new().list(folder.path("src")).unwrap();
    assert_eq!(
        listed.iter().map(|(name, loaded)| (name.as_str(), loaded.is_ok())).collect::<Vec<_>>(),
        [("bad", false), ("main", true)]
    );
    assert_has(&Loader::new().find(folder.root(), Some("mian")).unwrap_err().to_string(), "did you mean `main`?");
    assert_eq!(Loader::new().validate(folder.path(WORKFLOW)), []);
    folder.assert_problem("odd.md:1:1: error: an agent file starts with");
}

#[test]
fn paths_are_found_without_an_extension_and_a_mistyped_one_is_an_error() {
    let folder = Folder::new(&[("poet.yaml", "task: rhyme")]);
    assert_eq!(Loader::new().load(folder.path("poet")).unwrap().layers(), [["poet"]]);
    assert_has(
        &Loader::new().load(folder.path("peot")).unwrap_err().to_string(),
        "no such file or folder; did you mean",
    );
    Folder::new(&[("compose.yml", "services: {}\n---\nother: 1")]).assert_problem("this folder has no");
}

#[test]
fn init_writes_a_valid_project_and_overwrites_nothing() {
    let folder = Folder::new(&[(".apex/config.yml", "workflow: {default: bugfix}")]);
    assert_eq!(init(folder.root()).unwrap().len(), 8);
    assert_eq!(init(folder.root()).unwrap().len(), 0);
    assert_eq!(folder.load().name(), "bugfix");

    let fresh = Folder::new(&[]);
    init(fresh.root()).unwrap();
    assert_eq!(fresh.problems(), [""; 0]);
    assert_eq!(fresh.load().layers(), [["planning"], ["architecture"], ["implementation"], ["testing"], ["review"]]);
}

#[test]
fn the_examples_are_valid() {
    assert_eq!(Loader::new().validate(example("")), []);
    let review = Loader::new().load(example("change-review")).unwrap();
    assert_eq!(review.layers(), [vec!["logic-check", "naming-check"], vec!["repair"], vec!["verdict"]]);
    assert_has(&review.shape().mermaid(), "gate allow-edits");
}
