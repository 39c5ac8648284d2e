#![cfg(unix)]

use std::time::Duration;

use reflow_llm::{Reply, Scripted};
use reflow_workflow::{Input, Options};
use serde_json::json;

use crate::support::{Folder, assert_has, in_environment, tool_results};

fn with_command(command: &str) -> Folder {
    Folder::agent(&format!(
        "task: x\nlimits: {{max_steps: 0}}\ntools: [{{name: t, arguments: v, tool: {}}}]",
        json!(command)
    ))
}

async fn answer(command: &str, value: &str, options: Options) -> Result<String, String> {
    with_command(command).answers(options, &[("t", json!({"v": value}))]).await.remove(0)
}

/// Values that would create the file `ran` if the shell read them as code, and seeded mixes of their parts.
fn values() -> Vec<String> {
    let parts = [
        "'",
        "\"",
        "\\",
        "$(touch ran)",
        "`touch ran`",
        "; touch ran;",
        "\nEOF\ntouch ran\n",
        " ",
        "*",
        "$HOME",
        "#",
        "é",
        ")",
        "{{ 1 }}",
    ];
    let mut random = fastrand::Rng::with_seed(8);
    let mixes = (0..6).map(|_| (0..5).map(|_| parts[random.usize(..parts.len())]).collect());
    ["", "a  b", "'; touch ran; '", "\"; touch ran; \""]
        .into_iter()
        .map(String::from)
        .chain([parts.concat()])
        .chain(mixes)
        .collect()
}

#[tokio::test]
async fn a_value_arrives_as_the_same_text_in_every_kind_of_quoting() {
    for (command, shown) in [
        ("printf '[%s]' {{ v }} end", "[V][end]"),
        ("printf '[%s]' \"a {{ v }} b\"", "[a V b]"),
        ("printf '[%s]' 'a {{ v }} b'", "[a V b]"),
        ("printf '[%s]' a/{{ v | safe }}/\"it's\"{{ v }}", "[a/V/it'sV]"),
        ("printf '[%s]' \"${{ v }}\" \"\\{{ v }}\"", "[$V][\\V]"),
        ("printf %s \"$(printf '[%s]' {{ v }})\" \"`printf '[%s]' '{{ v }}'`\"", "[V][V]"),
        ("# it's {{ v }}\nf() { printf '[%s]' {{ v }}; }; f 2>&1 | cat", "[V]"),
        ("x={{ v }}; case a in a) printf '[%s]' \"$x\";; esac", "[V]"),
        ("cat <<EOF\n[it's {{ v }}]\nEOF\nprintf '[%s]' {{ v }}", "[it's V]\n[V]"),
        ("cat <<'EOF'\n[$x `y` \\ {{ v }}]\nEOF", "[$x `y` \\ V]"),
        ("{% for n in [1, 2] %}printf '[%s]' \"{{ v }}\";{% endfor %}", "[V][V]"),
        ("{% set w %}<{{ v }}>{% endset %}printf '[%s]' {{ w }}", "[<V>]"),
        ("sh -c 'printf \"[%s]\" \"$1\"' sh {{ v }}", "[V]"),
    ] {
        let folder = with_command(command);
        let calls: Vec<_> = values().iter().map(|value| ("t", json!({"v": value}))).collect();
        let expected: Vec<_> = values().iter().map(|value| Ok(shown.replace('V', value))).collect();
        assert_eq!(folder.answers(Options::new(), &calls).await, expected, "{command}");
        assert!(!folder.path("ran").exists(), "{command}");
    }
}

#[tokio::test]
async fn a_shared_variable_stays_text_too() {
    let (folder, value) = (with_command("printf '[%s]' {{ shared }} \"{{ shared }}\""), "$(touch ran); touch ran");
    let script = Scripted::new([Reply::call("t", json!({"v": ""})), Reply::new("done")]);
    folder.run(&script, Input::new().variable("shared", value)).await;
    assert_eq!(tool_results(&script), [Ok(format!("[{value}][{value}]"))]);
    assert!(!folder.path("ran").exists());
}

#[test]
fn a_template_that_would_run_a_value_is_refused() {
    for command in [
        "{{ v }}",
        "ls; A=1 '{{ v }}' x",
        "echo $({{ v }})",
        "2>&1 sudo -u me {{ v }}",
        "if true; then ./{{ v }}.sh; fi",
        "eval \"echo {{ v }}\"",
        "sh -c \"echo {{ v }}\"",
        "bash -o pipefail -ec 'echo {{ v }}'",
        "docker exec box /bin/sh -c {{ v }}",
        "python3 -c \"print('{{ v }}')\"",
        "awk -F , '/{{ v }}/' file",
        "sed -e p -e s/a/{{ v }}/ file",
        "ssh host ls {{ v }}",
        "find . -exec {{ v }} +",
        "echo {{ v }} | cat |\n sh",
        "python3 - <<'EOF'\nprint('{{ v }}')\nEOF",
        "cat <<EOF | sh\n{{ v }}\nEOF",
        "x={{ v }}; $x",
        "export x=\"{{ v }}\"\ny=${x}; eval \"echo $y\"",
        "x={{ v }}; echo $x | sh",
        "x={{ v }}; sh <<EOF\n$x\nEOF",
        "for x in {{ v }}; do sh -c \"ls $x\"; done",
        "echo {{ v }} | while read -r x; do $x; done",
        "echo {{ v }} | (cd /; sh)",
        "echo {{ v }} | xargs -I{} sh -c 'echo {}'",
        "echo {{ v }} | xargs -I % % x",
    ] {
        let problems = with_command(command).problems().concat();
        assert!(problems.contains("would run as a command"), "{command}: {problems}");
    }
    for command in [
        "python3 tool.py -c {{ v }}",
        "awk -v x={{ v }} '{print x}'",
        "grep python {{ v }}",
        "ssh {{ v }} uptime",
        "timeout {{ v }} ls",
        "command -v {{ v }}",
        "x={{ v }}; $EDITOR \"$x\"; $xy",
        "x={{ v }} sh -c 'echo \"$x\"'",
        "echo {{ v }} | xargs -I {} sh -c 'echo \"$1\"' sh {}",
    ] {
        assert_eq!(with_command(command).problems(), [""; 0], "{command}");
    }
}

#[tokio::test]
async fn a_value_cannot_become_an_option_or_arithmetic() {
    let options = Options::new;
    assert_has(&answer("ls {{ v }}", "--all", options()).await.unwrap_err(), "would be read as an option");
    assert_eq!(answer("basename -- {{ v }}", "--all", options()).await.unwrap(), "--all");
    assert_eq!(answer("echo $(( {{ v }} + 1 ))", "-3", options()).await.unwrap(), "-2");
    assert_has(
        &answer("echo $(( {{ v }} + 1 ))", "a[$(touch ran)]", options()).await.unwrap_err(),
        "not a whole number",
    );
    assert_eq!(answer("seq 9 | sed -n '{{ v }},4p'", "3", options()).await.unwrap(), "3\n4");
    assert_has(&answer("seq 9 | sed -n {{ v }}p", "1e ls;", options()).await.unwrap_err(), "not a whole number");
    let branch = "{% if v == '' %}true{% else %}{{ v }}{% endif %}";
    assert_has(&answer(branch, "ls", options()).await.unwrap_err(), "would run as a command");
}

#[tokio::test]
async fn a_failing_command_reports_its_output_and_does_not_complete_the_task() {
    let folder = Folder::agent(
        "task: x\ntools: [{name: t, complete_task: true, arguments: v, tool: 'echo out; echo bad >&2; exit {{ v }}'}]",
    );
    let script = Scripted::new([Reply::call("t", json!({"v": "3"})), Reply::call("t", json!({"v": "0"}))]);
    assert_eq!(folder.run(&script, Input::new()).await.steps[0].summary, "out\nbad");
    assert_eq!(tool_results(&script), [Err("out\nEXIT CODE: 3\nERROR: bad".into())]);
}

#[tokio::test]
async fn free_form_commands_need_permission() {
    let folder = Folder::apex("Bash", "- {name: a, agent: worker}");
    let calls = [("Bash", json!({"command": "touch ran"}))];
    assert_has(folder.answers(Options::new(), &calls).await[0].as_ref().unwrap_err(), "--allow-shell");
    assert!(!folder.path("ran").exists());
    folder.answers(Options::new().allow_shell(true), &calls).await;
    assert!(folder.path("ran").exists());
}

#[tokio::test]
async fn commands_inherit_provider_keys_only_when_the_file_names_them() {
    if !in_environment(&[
        ("OPENAI_API_KEY", "first-key"),
        ("ANTHROPIC_API_KEY", "second-key"),
        ("PLAIN", "plain"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "third-key"),
    ]) {
        return;
    }
    let seen =
        answer("env; : $ANTHROPIC_API_KEY $MY_OPENAI_API_KEY {{ v }}", "OPENAI_API_KEY", Options::new()).await.unwrap();
    assert_eq!(
        ["OPENAI_API_KEY=", "ANTHROPIC_API_KEY=[secret]", "plain", "_HEADERS=", "REFLOW_VALUE"]
            .map(|value| seen.contains(value)),
        [false, true, true, false, false]
    );
    let calls = [("shell", json!({"command": "echo \"[$OPENAI_API_KEY]\""}))];
    assert_eq!(
        Folder::agent("task: x\nusing: shell").answers(Options::new().allow_shell(true), &calls).await,
        [Ok("[]".into())]
    );
}

#[tokio::test]
async fn output_and_time_are_limited() {
    let long = answer("seq 200000", "", Options::new()).await.unwrap();
    assert!(
        long.len() < 40_000 && long.starts_with("1\n") && long.ends_with("\n200000") && long.contains("bytes left out")
    );
    assert_has(&answer("yes", "", Options::new()).await.unwrap_err(), "STOPPED: it wrote more than 64 MiB");
    let brief = Options::new().command_timeout(Duration::from_millis(50));
    assert_has(&answer("sleep 1000", "", brief).await.unwrap_err(), "STOPPED: it ran for more than 50ms");
}

#[tokio::test]
async fn children_die_with_their_command_and_with_a_dropped_run() {
    for (rest, is_dropped) in [("while [ ! -e started ]; do sleep 0.05; done", false), ("wait", true)] {
        let folder = with_command(&format!("(trap '' TERM HUP; exec 3>pipe; touch started; sleep 1000) & {rest}"));
        assert!(std::process::Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
        // The pipe ends only when the grandchild that holds it is gone.
        let pipe = folder.path("pipe");
        let ended = tokio::task::spawn_blocking(|| std::fs::read(pipe));
        let started = async {
            while !folder.path("started").exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let calls = [("t", json!({"v": ""}))];
        tokio::select! {
            _ = folder.answers(Options::new(), &calls) => assert!(!is_dropped),
            () = started, if is_dropped => {}
        }
        tokio::time::timeout(Duration::from_secs(60), ended).await.unwrap().unwrap().unwrap();
    }
}
