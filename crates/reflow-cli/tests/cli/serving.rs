//! `serve` and `trigger`.

use std::collections::BTreeSet;

use hmac::{Hmac, KeyInit, Mac};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::gates::GATED;
use crate::model::Script;
use crate::project::{Process, Project, assert_has, id, service, wait_for};

const SECRET: &str = "It's a Secret to Everybody";

fn workflow(trigger: &str) -> String {
    format!("name: served\ndescription: Served\ntrigger: ['{trigger}']\nstages: [{{name: work, agent: writer}}]")
}

fn serve(project: &Project) -> Process {
    let server = project.spawn(&["serve", "-g", "MODEL", "--listen", "127.0.0.1:0"]);
    server.out.wait_for("serving");
    server
}

/// The URL of a new Postgres database.
pub fn database(project: &Project) -> String {
    let (url, name) = (service("REFLOW_TEST_POSTGRES_URL"), format!("cli_{}", fastrand::u64(..)));
    project.model.runtime.block_on(async {
        let pool = sqlx::PgPool::connect(&url).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&pool).await.unwrap();
    });
    format!("{url}{}dbname={name}", if url.contains('?') { '&' } else { '?' })
}

struct Hook {
    project: Project,
    url: String,
    _server: Process,
}

impl Hook {
    fn start() -> Self {
        let mut project = Project::with(&workflow("github:issue"));
        project.environment.push(("REFLOW_WEBHOOK_SECRET", SECRET.into()));
        let server = serve(&project);
        let url = server
            .out
            .wait_for("listening")
            .lines()
            .find_map(|line| line.strip_prefix("listening on "))
            .unwrap()
            .to_owned();
        Self { project, url, _server: server }
    }

    fn deliver(&self, event: &str, delivery: &str, signature: &str, body: &str) -> (u16, Value) {
        let request = (reqwest::Client::builder().no_proxy().build().unwrap().post(&self.url).body(body.to_owned()))
            .header("X-GitHub-Event", event)
            .header("X-GitHub-Delivery", delivery)
            .header("X-Hub-Signature-256", signature);
        self.project.model.runtime.block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default())
        })
    }

    fn signed(&self, event: &str, delivery: &str, body: &str) -> (u16, Value) {
        self.deliver(event, delivery, &sign(SECRET, body), body)
    }
}

fn sign(secret: &str, body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}

fn issue(action: &str) -> String {
    json!({ "action": action, "issue": { "number": 7, "title": "Tides & {{ moons }}", "body": null } }).to_string()
}

#[test]
fn a_delivery_starts_one_run_however_often_it_comes() {
    let hook = Hook::start();
    let (status, first) = hook.signed("issues", "delivery-1", &issue("opened"));
    assert_eq!(status, 202);
    assert_eq!(hook.signed("issues", "delivery-1", &issue("opened")).1, first);
    let run = hook.project.wait_for_status(first["runs"][0].as_str().unwrap(), "succeeded");
    assert_eq!(run["trigger"], "github:issue");
    assert_has(&hook.project.model.prompts()[0], &["GitHub issue #7: Tides & {{ moons }}"]);
    assert_eq!(hook.signed("issues", "delivery-1", &issue("opened")).1, first);
    assert_eq!(hook.project.runs().len(), 1);

    let form = form_urlencoded::Serializer::new(String::new()).append_pair("payload", &issue("opened")).finish();
    let (_, second) = hook.signed("issues", "delivery-2", &form);
    assert_eq!(hook.project.wait_for_status(second["runs"][0].as_str().unwrap(), "succeeded")["task"], run["task"]);
    assert_eq!(hook.project.model.calls().len(), 2);
}

#[test]
fn forged_and_other_deliveries_start_nothing() {
    let (hook, body) = (Hook::start(), issue("opened"));
    for signature in
        ["", "sha256=", "sha256=zz", &sign("a guess", &body), &sign(SECRET, "other"), &sign(SECRET, &body)[..39]]
    {
        assert_eq!(hook.deliver("issues", "1", signature, &body).0, 401, "{signature}");
    }
    assert_eq!(hook.signed("issues", "1", &issue("closed")), (200, json!({ "runs": [] })));
    assert_eq!(hook.signed("issues", "", &body).0, 400);
    assert_eq!(hook.signed("issues", "1", "{").0, 400);
    assert_eq!(hook.signed("issues", "1", &" ".repeat((2 << 20) + 1)).0, 413);
    // The test values in GitHub's documentation.
    let documented = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    assert_eq!(hook.deliver("ping", "1", documented, "Hello, World!").0, 200);
    assert!(hook.project.runs().is_empty());
}

#[test]
fn serve_refuses_to_start_without_a_secret_or_a_key() {
    let project = Project::with(&workflow("github:issue"));
    assert_has(&project.reflow(&["serve", "-g", "MODEL"], 2).err, &["REFLOW_WEBHOOK_SECRET"]);
    assert_has(&project.reflow(&["serve", "--help"], 0).out, &["[default: 127.0.0.1:"]);
    assert_has(&Project::with(&workflow("cron:daily")).reflow(&["serve"], 2).err, &["ANTHROPIC_API_KEY"]);
}

#[test]
fn every_form_of_cron_is_scheduled() {
    let project =
        Project::with(&workflow("cron:daily', 'cron:hourly', 'cron:weekly', 'cron:30 9 * * MON-FRI', 'cron:0 0 L * 7"));
    assert_eq!(serve(&project).out.wait_for("serving").matches("scheduled served at").count(), 5);
}

/// Two servers on one database, with a tick every two seconds.
fn fires_each_tick_once(project: &Project) {
    let servers = [serve(project), serve(project)];
    wait_for("three runs", || (project.model.calls().len() >= 3).then_some(()));
    for server in servers {
        server.signal(Signal::SIGTERM);
        server.ends_with(0);
    }
    let runs = project.runs();
    let second = |run: &Value| run["started_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let ticks: BTreeSet<_> = runs.iter().map(|run| second(run) / 2).collect();
    // A busy machine may record a tick late, beside the next; a second server would double them all.
    assert!(runs.len() as i64 <= ticks.last().unwrap() - ticks.first().unwrap() + 2, "{runs:#?}");
    assert!(project.model.calls().len() <= runs.len());
    assert_eq!(runs[0]["trigger"], "cron:*/2 * * * * *");
}

#[test]
fn cron_fires_each_tick_once() {
    fires_each_tick_once(&Project::with(&workflow("cron:*/2 * * * * *")));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn cron_fires_each_tick_once_on_postgres() {
    let mut project = Project::with(&workflow("cron:*/2 * * * * *"));
    project.environment.push(("REFLOW_DATABASE_URL", database(&project)));
    fires_each_tick_once(&project);
}

fn runs_one_at_a_time(project: &Project) {
    project.model.script("work", Script::Stall(""));
    // A quick workflow on the same schedule counts the ticks.
    let clock = workflow("cron:* * * * * *").replace("served", "clock").replace("name: work", "name: tick");
    project.write(".apex/workflows/clock.yaml", clock);
    let _servers = [serve(project), serve(project)];
    project.wait_for_call("work");
    let count = |stage: &str| project.model.calls().iter().filter(|called| *called == stage).count();
    let ticks = count("tick");
    wait_for("five ticks", || (count("tick") >= ticks + 5).then_some(()));

    let runs = Vec::from_iter(project.runs().into_iter().filter(|run| run["workflow"] == "served"));
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &run["status"])), ["queued", "running"]);
    assert_eq!(count("work"), 1);
    project.model.forget_scripts();
    project.reflow(&["cancel", &id(&runs[1])], 0);
    project.wait_for_status(&id(&runs[0]), "succeeded");
}

#[test]
fn a_slow_workflow_on_a_fast_schedule_runs_one_at_a_time() {
    runs_one_at_a_time(&Project::with(&workflow("cron:* * * * * *")));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_slow_workflow_on_a_fast_schedule_runs_one_at_a_time_on_postgres() {
    let mut project = Project::with(&workflow("cron:* * * * * *"));
    project.environment.push(("REFLOW_DATABASE_URL", database(&project)));
    runs_one_at_a_time(&project);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn servers_on_one_postgres_share_the_work() {
    let mut project = Project::with(&workflow("manual"));
    project.environment.push(("REFLOW_DATABASE_URL", database(&project)));
    project.model.script("work", Script::Stall(""));
    let servers = [serve(&project), serve(&project)];
    // One server takes three at most.
    for _ in 0..6 {
        project.reflow(&["trigger", "manual", "the task"], 0);
    }
    wait_for("six runs at once", || (project.model.calls().len() == 6).then_some(()));
    for server in servers {
        server.err.wait_for("work started");
    }
}

#[test]
fn commands_trigger_runs_for_a_server() {
    let project = Project::with(&workflow("apex:tidy"));
    assert_has(&project.reflow(&["trigger", "apex:tidi"], 2).err, &["no workflow has the trigger", "apex:tidy"]);
    let queued = [["trigger", "apex:tidy", "one"], ["trigger", "manual", "two"]]
        .map(|command| id(&project.json(&command, 0)[0]));
    assert_eq!(project.json(&["status", &queued[0]], 0)["status"], "queued");

    let _server = serve(&project);
    assert_eq!(project.wait_for_status(&queued[0], "succeeded")["task"], "one");
    assert_eq!(project.wait_for_status(&queued[1], "succeeded")["trigger"], "manual");
    assert_eq!(project.json(&["run", "three", "--workflow", "apex:tidy", "-g", "MODEL"], 0)["workflow"], "served");
}

#[test]
fn a_server_continues_its_own_run_after_an_approval() {
    let project = Project::with(GATED);
    let (server, id) = (serve(&project), id(&project.json(&["trigger", "manual", "the task"], 0)[0]));
    project.wait_for_status(&id, "paused");
    project.reflow(&["approve", &id], 0);
    project.wait_for_status(&id, "succeeded");
    server.err.wait_for(&format!("[{}] publish succeeded", &id[..8]));
    assert_eq!(project.model.calls(), ["draft", "publish"]);
}

#[test]
fn a_killed_servers_run_waits_to_be_resumed() {
    let project = Project::with(&workflow("manual"));
    project.model.script("work", Script::Stall(""));
    let (server, id) = (serve(&project), id(&project.json(&["trigger", "manual", "the task"], 0)[0]));
    project.wait_for_call("work");
    drop(server);
    project.model.forget_scripts();

    let _server = serve(&project);
    project.wait_for_status(&id, "interrupted");
    assert_eq!(project.model.calls().len(), 1);
    project.reflow(&["resume", &id, "-g", "MODEL"], 0);
}
