use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use reflow_core::{NodeExt, node};
use reflow_llm::{ErrorClass, ModelError, Reply, Scripted};
use reflow_outbox::{Kind, Outbox, Router};
use reflow_workflow::{Answers, Input, Loader, Options, Question, Report, Status, User};
use serde_json::json;

use crate::support::{Folder, assert_failed, assert_has, example, in_environment, report, statuses, task};

fn pair(first: &str, second: &str) -> Folder {
    let workflow = "name: pair\nflow:\n  one: {generator: 'openai://gpt-4o'}\n  two: {generator: openai/gpt-4o}";
    Folder::new(&[("workflow.yaml", workflow), ("one.yml", first), ("two/agent.yaml", second)])
}

const STORES: &str = "task: name a {{ thing }}\nusing: reasoning\ntools: [{name: tell, complete_task: yes, arguments: [{name: answer}]}]";

#[tokio::test]
async fn actors_share_variables_and_model_output_stays_text() {
    let script = Scripted::new([
        Reply::new("chatter does not end an actor"),
        Reply::call("think", json!({"thought": "{{ 6 * 7 }}"})),
        Reply::call("tell", json!({})),
        Reply::call("tell", json!({"answer": "{{ HOME }}"})).and_call("tell", json!({"answer": "dropped"})),
        Reply::new("bye"),
    ]);
    let report = pair(STORES, "agent: Judge.\ntask: is {{ answer }} a {{ thing }}?")
        .run(&script, Input::new().variable("thing", "{{ 1 }}"))
        .await;
    assert_eq!((task(&script, 0), task(&script, 4)), ("name a {{ 1 }}".into(), "is {{ HOME }} a {{ 1 }}?".into()));
    assert_eq!(script.requests()[4].system, "Judge.\n\nNotes so far:\n- {{ 6 * 7 }}");
    assert_eq!((report.status, json!(report.outputs)), (Status::Succeeded, json!({"answer": "{{ HOME }}"})));
}

#[tokio::test]
async fn missing_variables_are_reported_before_any_model_call() {
    let script = Scripted::default();
    let folder = pair(STORES, "task: \"{{ answer }} {% include 'more.md' %}\"").with("two/more.md", "{{ style }}");
    let report = folder.run(&script, Input::new().variable("thign", "x")).await;
    assert_failed(&report, "one.yml:1:7: error: the variable `thing` is not set (`thign` is set)");
    assert_failed(&report, "the variable `style` is not set");
    assert!(script.requests().is_empty());
}

#[tokio::test]
async fn names_come_from_the_run_then_built_ins_then_the_environment_then_defaults() {
    if !in_environment(&[("a", "env"), ("b", "env")]) {
        return;
    }
    let first = "task: \"{{ a }} {{ b }} {{ c }} {{ v }} {{ CURRENT_YEAR | length }} {{ d | default('-') }}{% if e %}{{ e }}{% endif %}\
                 {% for n in list %}{% include 'item' %}{% endfor %}\"\ndefaults: {a: own, b: own, c: first, v: 1.10, list: [1, 2]}";
    let script = Scripted::new(["ok", "ok"]);
    pair(first, "task: '{{ c }}'\ndefaults: {c: second}")
        .with("item", " <{{ n }}>\n")
        .run(&script, Input::new().variable("a", "run"))
        .await;
    assert_eq!([task(&script, 0), task(&script, 1)], ["run env first 1.10 4 - <1> <2>", "first"]);
}

#[tokio::test]
async fn templates_have_the_methods_and_filters_of_pythons_jinja() {
    for (template, expected) in [
        ("{{ text.split(',')[1].strip().upper() }} {{ '<{}>'.format(text) }}", "B C <a, b c>"),
        ("{% for key, value in map.items() %}{{ key }}={{ value }}{% endfor %} {{ map.get('z', 0) }}", "k=1 0"),
        (
            "{{ text | wordcount }} {{ text | urlencode }} {{ text | truncate(length=80) }} {{ [7] | random }}",
            "3 a%2C%20b%20c a, b c 7",
        ),
        ("{{ (text ~ text) | truncate(4, true, end='~') }}", "a, ~"),
        ("{% if debug %}on{% endif %}{{ namespace | default('main') }}{{ range(2) | join }}", "main01"),
    ] {
        let script = Scripted::new(["ok"]);
        let agent = format!("task: {}\ndefaults: {{text: 'a, b c', map: {{k: 1}}}}", json!(template));
        assert_eq!(Folder::agent(&agent).run(&script, Input::new()).await.error, None);
        assert_eq!(task(&script, 0), expected);
    }
    for (agent, cause) in [("task: list {{ namespace }}", "`namespace` is not set"), ("agent: x", "needs a task")] {
        assert_failed(&Folder::agent(agent).run(&Scripted::default(), Input::new()).await, cause);
    }
}

#[tokio::test]
async fn a_task_fills_its_placeholder_or_replaces_the_template() {
    for (agent, expected) in
        [("agent: x", "go"), ("task: Please {{ task }}.", "Please go."), ("task: cook {{ food }}", "go")]
    {
        let script = Scripted::new(["ok"]);
        Folder::agent(agent).run(&script, Input::new().task("go")).await;
        assert_eq!(task(&script, 0), expected);
    }
}

#[tokio::test]
async fn prompts_are_rendered_at_every_step_and_can_call_tools() {
    let agent = "task: \"{{ note }} {{ read_file('a.txt') }} {{ shout(word='hi') }}\"\ndefaults: {note: none}\nusing: filesystem
tools: [{name: keep, arguments: note}, {name: shout, arguments: word, tool: 'echo {{ word | upper }}'}]";
    let script = Scripted::new([Reply::call("keep", json!({"note": 5})), Reply::new("ok")]);
    Folder::agent(agent).with("a.txt", "{{ raw }}").run(&script, Input::new()).await;
    assert_eq!([task(&script, 0), task(&script, 1)], ["none {{ raw }} HI", "5 {{ raw }} HI"]);
}

#[tokio::test(start_paused = true)]
async fn giving_up_or_reaching_a_limit_fails_the_run() {
    for (limits, reply, cause) in [
        ("{}", Reply::call("task_failed", json!({"reason": "no oven"})), "gave up: no oven"),
        ("{max_steps: 2}", Reply::new("hm"), "limit of 2 steps"),
        ("{timeout: 30}", Reply::call("wait", json!({"seconds": "60"})), "timed out after 30s"),
    ] {
        let folder = pair(&format!("task: x\nusing: [task, time]\nlimits: {limits}"), "task: y");
        let report = folder.run(&Scripted::new(vec![reply; 3]), Input::new()).await;
        assert_failed(&report, cause);
        assert_eq!(statuses(&report), "one:failed two:cancelled");
    }
}

#[tokio::test]
async fn a_variable_that_an_actor_never_set_is_named() {
    let folder = pair("task: x\ntools: [{name: keep, arguments: note}]", "task: read {{ note }}");
    assert_failed(&folder.run(&Scripted::new(["no", "never"]), Input::new()).await, "note");
}

#[derive(Clone, Default)]
struct Person(Arc<Mutex<Vec<String>>>);

impl User for Person {
    fn allow_command<'a>(&'a self, _: &'a str, command: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(async move { command.starts_with("echo") })
    }

    fn ask<'a>(&'a self, _: &'a str, question: &'a Question) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            match &question.answers {
                Answers::OneOf(choices) => choices.last().cloned(),
                _ => None,
            }
        })
    }

    fn show(&self, _: &str, text: &str) {
        self.0.lock().unwrap().push(text.to_owned());
    }
}

#[tokio::test]
async fn the_user_is_asked_and_shown() {
    let (folder, person) = (
        Folder::agent("task: x\nusing: [shell, inquire]\ntools: [{name: greet, tool: echo hello, print: true}]"),
        Person::default(),
    );
    let calls = [
        ("shell", json!({"command": "echo yes"})),
        ("shell", json!({"command": "touch no"})),
        ("ask_for_single_choice", json!({"question": "?", "choices": ["a", "b"]})),
        ("ask_question", json!({"question": "?"})),
        ("greet", json!({})),
    ];
    let answers = folder.answers(Options::new().user(person.clone()), &calls).await;
    assert_eq!(
        answers.iter().map(|answer| answer.as_deref().ok()).collect::<Vec<_>>(),
        [Some("yes"), None, Some("b"), None, Some("hello")]
    );
    assert!(!folder.path("no").exists());
    assert_eq!(*person.0.lock().unwrap(), ["hello"]);
}

#[tokio::test]
async fn the_release_notes_example_runs_with_no_model() {
    let definition = Loader::new().load(example("release-notes")).unwrap();
    let report = report(&Loader::new(), &definition, Options::new(), Input::new()).await;
    assert_has(report.outputs["announcement"].as_str().unwrap(), "export as SVG");
}

/// The outputs of each of two attempts at one job, or why it failed.
async fn two_attempts(folder: &Folder, options: impl Fn() -> Options) -> Vec<Result<serde_json::Value, String>> {
    const RUN: Kind<(), Report> = Kind::new("run");
    let outbox = Outbox::open(&folder.path("jobs.db").to_string_lossy()).await.unwrap();
    let (id, mut endings) = (outbox.enqueue(RUN.job(()).attempts(1)).await.unwrap(), Vec::new());
    for _ in 0..2 {
        if !endings.is_empty() {
            outbox.resend(id).await.unwrap();
        }
        let workflow = Loader::new().compile(&folder.load(), options().directory(folder.root())).unwrap();
        let router = Router::new().route(RUN, node(|()| Input::new()).then(workflow));
        let job = outbox.run(id, &router, std::future::pending::<()>()).await.unwrap();
        endings
            .push(job.output(RUN).map(|report| json!(report.value.outputs)).map_err(|_| job.cause().unwrap().into()));
    }
    endings
}

const KEEPS_NOTES: &str = "agent: Work.\ntask: 'go {{ range(9999) | list | random }}'\nusing: [reasoning, task]\ntools:
- {name: keep, description: Keeps, arguments: [{name: answer, description: It}]}
- {name: mark, description: Marks, tool: 'echo x >> marks'}";

#[tokio::test]
async fn a_resumed_actor_has_its_notes_and_variables_and_repeats_no_command() {
    let calls = Reply::call("think", json!({"thought": "hm"})).and_call("keep", json!({"answer": "42"}));
    let script = Scripted::new([calls.and_call("mark", json!({}))])
        .then_fail(ModelError::new(ErrorClass::Quota, "no credit"))
        .then(Reply::call("task_complete_success", json!({})));
    let folder = Folder::agent(KEEPS_NOTES);
    let endings = two_attempts(&folder, || Options::new().model(script.clone())).await;
    assert_eq!((endings[0].is_err(), &endings[1]), (true, &Ok(json!({"answer": "42"}))));
    assert_eq!(
        (script.requests()[2].system.as_str(), folder.read("marks")),
        ("Work.\n\nNotes so far:\n- hm", "x\n".into())
    );
}

#[tokio::test]
async fn an_actor_that_gave_up_starts_over() {
    let script = Scripted::new(["task_failed", "task_complete_success"].map(|tool| Reply::call(tool, json!({}))));
    let endings = two_attempts(&Folder::agent(KEEPS_NOTES), || Options::new().model(script.clone())).await;
    assert!(endings[0].as_ref().unwrap_err().contains("gave up") && endings[1].is_ok(), "{endings:?}");
}

#[tokio::test]
async fn a_resumed_actor_goes_on_in_its_replay_file() {
    let workflow = "name: flow\nflow:\n  one: {generator: replay/replies.yml}";
    let first = "one:\n- {call: mark}\n";
    let folder = Folder::new(&[("workflow.yaml", workflow), ("one.yml", KEEPS_NOTES), ("replies.yml", first)]);
    let endings = two_attempts(&folder, || {
        let whole = first.to_owned() + "- {call: task_complete_success}";
        std::fs::write(folder.path("replies.yml"), whole).unwrap();
        Options::new()
    });
    let endings = endings.await;
    assert!(endings[0].as_ref().unwrap_err().contains("no answer for call 2") && endings[1].is_ok(), "{endings:?}");
    assert_eq!(folder.read("marks"), "x\n");
}
