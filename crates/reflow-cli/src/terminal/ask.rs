//! Questions to the person at the terminal.

use std::sync::LazyLock;

use console::style;
use reflow_llm::mask_secrets;
use reflow_workflow::{Answers, Permission, Question};
use tokio::sync::{Mutex, mpsc};

use super::{Screen, eprint, note, one_line};

/// Typed lines. The lock lets one stage ask at a time. Reading has a thread of its own, since a
/// read cannot be cancelled and a run can.
static TYPED: LazyLock<Mutex<mpsc::UnboundedReceiver<String>>> = LazyLock::new(|| {
    let (sender, lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    Mutex::new(lines)
});

impl Screen {
    pub async fn permit(&self, stage: &str, command: &str) -> Permission {
        if !self.can_ask {
            note(format_args!("{} was refused a shell command: pass --allow-shell to permit them", one_line(stage)));
        }
        // On one line, so that no run of line breaks can push part of it out of sight.
        let command = one_line(mask_secrets(command));
        let question =
            format!("wants to run:\n  {command}\nAllow it? [y/N], or `always` for this command, `all` for any:");
        let read = |typed: &str| match (typed.to_lowercase().as_str(), yes_or_no(typed)) {
            ("a" | "always", _) => Some(Permission::Always),
            ("all", _) => Some(Permission::Everything),
            (_, Some(true)) => Some(Permission::Once),
            _ => Some(Permission::No),
        };
        self.prompt(stage, &question, read).await.unwrap_or(Permission::No)
    }

    pub async fn ask(&self, stage: &str, Question { text, answers, .. }: &Question) -> Option<String> {
        let numbered = |choices: &[String]| -> String {
            choices.iter().zip(1..).map(|(choice, number)| format!("\n  {number}. {}", one_line(choice))).collect()
        };
        let guide = match answers {
            Answers::Text => "\n>".to_owned(),
            Answers::YesOrNo { default } => if *default { " [Y/n]" } else { " [y/N]" }.to_owned(),
            Answers::OneOf(choices) => numbered(choices) + "\nNumber:",
            Answers::AnyOf(choices) => numbered(choices) + "\nNumbers, with commas between:",
        };
        self.prompt(stage, &format!("asks: {}{guide}", one_line(text)), |typed| read(answers, typed)).await
    }

    /// Asks until `read` takes the answer. `None` if nobody is there.
    async fn prompt<T>(&self, stage: &str, question: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        if !self.can_ask {
            return None;
        }
        let is_first = LazyLock::get(&TYPED).is_none();
        let mut typed = TYPED.lock().await;
        // What was typed since the last answer is no answer to this question.
        while !is_first && typed.try_recv().is_ok() {}
        let _held = self.hold();
        loop {
            eprint(format_args!("{} {question} ", style(one_line(stage)).bold().for_stderr()));
            if let Some(answer) = read(typed.recv().await?.trim()) {
                return Some(answer);
            }
        }
    }
}

fn read(answers: &Answers, typed: &str) -> Option<String> {
    match answers {
        Answers::Text => Some(typed.to_owned()),
        Answers::YesOrNo { default } => {
            let answer = if typed.is_empty() { *default } else { yes_or_no(typed)? };
            Some(if answer { "yes" } else { "no" }.to_owned())
        }
        Answers::OneOf(choices) if choices.is_empty() => Some(typed.to_owned()),
        Answers::OneOf(choices) => choice(choices, typed).map(str::to_owned),
        Answers::AnyOf(choices) => {
            let chosen =
                typed.split(',').map(str::trim).filter(|part| !part.is_empty()).map(|part| choice(choices, part));
            Some(chosen.collect::<Option<Vec<_>>>()?.join(", "))
        }
    }
}

/// By its number, or else by its text.
fn choice<'a>(choices: &'a [String], typed: &str) -> Option<&'a str> {
    let numbered = typed.parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?));
    numbered.or_else(|| choices.iter().find(|choice| choice.eq_ignore_ascii_case(typed))).map(String::as_str)
}

fn yes_or_no(typed: &str) -> Option<bool> {
    match typed.to_lowercase().as_str() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}
