//! A lint that finds common places in one simple command where a value would be run instead of read.

use std::ops::Range;

use super::script::Role;

/// Stands for a value in a word's text.
pub(super) const VALUE: char = '\0';

const KEYWORDS: &[&str] = &["if", "then", "elif", "else", "while", "until", "do", "!", "{"];
/// They run their first operand as a program.
const WRAPPERS: &[&str] = &[
    "sudo", "doas", "env", "exec", "command", "builtin", "nohup", "nice", "time", "timeout", "xargs", "stdbuf",
    "setsid", "busybox",
];
/// Any argument of theirs may be code.
const EVALUATORS: &[&str] =
    &["eval", "trap", "alias", "source", ".", "let", "declare", "typeset", "[[", "su", "watch", "ssh"];
const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];
/// Their first operand is code or a script. Without one they run their input.
const INTERPRETERS: &[&str] = &["python", "perl", "ruby", "node", "php", "lua", "osascript", "pwsh", "Rscript"];
/// Their first operand is code that can start commands.
const FILTERS: &[&str] = &["awk", "gawk", "mawk", "sed"];
/// They have no option that does harm.
const PRINTERS: &[&str] = &["echo", "test", "[", "for", "case"];

/// A word without its quotes, and the values in it, those in `$(…)` included.
pub(super) struct Word {
    pub text: String,
    pub values: Range<usize>,
    /// It stands for a value that is written elsewhere: a variable that holds one, or the `{}` of `xargs`.
    pub relays: bool,
}

impl Word {
    pub fn has_value(&self) -> bool {
        !self.values.is_empty() || self.relays
    }

    pub fn is_keyword(&self) -> bool {
        KEYWORDS.contains(&self.text.as_str())
    }

    /// The variable that it sets.
    fn assigns(&self) -> Option<&str> {
        let (name, _) = self.text.split_once('=')?;
        (!name.is_empty() && name.chars().all(is_in_name)).then_some(name)
    }

    /// A sed script that only picks lines by number, such as `{{ first }},{{ last }}p`.
    fn is_line_range(&self) -> bool {
        let is_address = |c: char| c == VALUE || c == ',' || c.is_ascii_digit();
        !self.relays && self.text.strip_suffix(['p', 'd', 'q']).is_some_and(|range| range.chars().all(is_address))
    }

    /// `/usr/bin/python3.12` is `python`.
    fn program(&self) -> &str {
        let name = self.text.rsplit('/').next().unwrap_or_default();
        if name == "." { name } else { name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') }
    }
}

pub(super) fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The variables that hold a value after this command.
pub(super) fn variables_set(words: &[Word], input_has_value: bool) -> Vec<&str> {
    let start = words.iter().take_while(|word| word.is_keyword() || word.assigns().is_some()).count();
    let operands = words.iter().skip(start + 1).map(|word| word.text.as_str());
    let mut names: Vec<_> = words.iter().filter(|word| word.has_value()).filter_map(Word::assigns).collect();
    match words.get(start).map(Word::program) {
        Some("for") if words.iter().any(Word::has_value) => names.extend(operands.take(1)),
        Some("read") if input_has_value => names.extend(operands),
        _ => {}
    }
    names
}

/// `xargs -I {}` puts its input wherever the marker stands.
fn mark_xargs_input(words: &mut [Word]) -> Option<()> {
    let xargs = words.iter().position(|word| word.program() == "xargs")?;
    let option = xargs + words[xargs..].iter().position(|word| word.text.starts_with("-I"))?;
    let last = option + usize::from(words[option].text == "-I");
    let marker = words.get(last)?.text.trim_start_matches("-I").to_owned();
    words[last + 1..].iter_mut().for_each(|word| word.relays |= word.text.contains(&marker));
    Some(())
}

pub(super) fn refusal(place: &str) -> String {
    format!(
        "a value in {place} would run as a command. Pass it as an argument, as in `sh -c 'echo \"$1\"' sh {{{{ value }}}}`, \
         or allow any command with --allow-shell"
    )
}

/// Refuses a command that runs a value, and sets the values' roles. True if it runs its input as code.
pub(super) fn check(words: &mut [Word], input_has_value: bool, roles: &mut [Role]) -> Result<bool, String> {
    if input_has_value {
        mark_xargs_input(words);
    }
    let start = program_position(words, roles);
    let Some((program, arguments)) = words[start..].split_first() else {
        return Ok(false);
    };
    let name = program.program();
    let executed = arguments
        .windows(2)
        .any(|pair| ["-exec", "-execdir", "-ok"].contains(&pair[0].text.as_str()) && pair[1].has_value());
    if program.has_value() || executed {
        return Err(refusal("the program's name"));
    }
    let host = usize::from(name == "ssh" && arguments.first().is_some_and(|word| !word.text.starts_with('-')));
    if EVALUATORS.contains(&name) && arguments[host..].iter().any(Word::has_value) {
        return Err(refusal(&format!("the arguments of `{name}`")));
    }
    let runs_input = check_code(name, arguments, roles)?;
    if runs_input && input_has_value {
        return Err(refusal(&format!("the input of `{name}`")));
    }
    // An interpreter that another program starts, as in `docker exec box sh -c …`.
    for (position, pair) in arguments.windows(2).enumerate() {
        if pair[1].text.starts_with('-') {
            check_code(pair[0].program(), &arguments[position + 1..], roles)?;
        }
    }
    // What follows a format or an inline script is no longer an option.
    let is_inline = SHELLS.contains(&name) && arguments.first().is_some_and(|word| word.text == "-c");
    let options = match name {
        "printf" => &arguments[..arguments.len().min(1)],
        _ if is_inline || PRINTERS.contains(&name) => &[],
        _ => arguments,
    };
    for word in options.iter().take_while(|word| word.text != "--") {
        let leading = word.text.chars().take_while(|&c| c == VALUE).count();
        if leading > 0 && !word.values.is_empty() && roles[word.values.start] == Role::Text {
            roles[word.values.start] = Role::WordStart { through: (word.values.start + leading).min(word.values.end) };
        }
    }
    Ok(runs_input)
}

/// Passes over keywords, assignments, and wrappers with their options.
fn program_position(words: &[Word], roles: &mut [Role]) -> usize {
    let (mut wrapper, mut previous) = (None, "");
    let is_program = |word: &'_ Word| !(word.is_keyword() || word.assigns().is_some());
    for (position, word) in words.iter().enumerate() {
        let is_setting = word.text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            || matches!(
                (wrapper, previous),
                (Some("sudo" | "doas" | "env"), "-u" | "-g" | "-C") | (Some("xargs"), "-I") | (Some("timeout"), "-s")
            );
        if word.text == "command" && words.get(position + 1).is_some_and(|next| next.text == "-v") {
            return position;
        } else if previous == "timeout" && word.has_value() {
            roles[word.values.clone()].fill(Role::Integer);
        } else if WRAPPERS.contains(&word.program()) && !word.has_value() && is_program(word) {
            wrapper = Some(word.program());
        } else if is_program(word) && !(wrapper.is_some() && is_setting && !word.has_value()) {
            return position;
        }
        previous = &word.text;
    }
    words.len()
}

/// Refuses a value in the code that `name` is given. True if the code comes from its input.
fn check_code(name: &str, arguments: &[Word], roles: &mut [Role]) -> Result<bool, String> {
    let (is_shell, is_filter) = (SHELLS.contains(&name), FILTERS.contains(&name));
    if !(is_shell || is_filter || INTERPRETERS.contains(&name)) {
        return Ok(false);
    }
    let refuse = || Err(refusal(&format!("the code given to `{name}`")));
    let repeats_code = |pair: &[Word]| pair[0].text == "-e" && pair[1].has_value();
    if matches!(name, "sed" | "perl" | "ruby" | "osascript") && arguments.windows(2).any(repeats_code) {
        return refuse();
    }
    let mut arguments = arguments.iter();
    while let Some(word) = arguments.next() {
        match word.text.as_str() {
            _ if name == "sed" && word.is_line_range() => {
                roles[word.values.clone()].fill(Role::Integer);
                return Ok(false);
            }
            _ if word.has_value() => return refuse(),
            "-" => break,
            "-s" if is_shell => break,
            "-v" | "-F" if is_filter => drop(arguments.next()),
            "-W" | "-X" | "-I" => drop(arguments.next()),
            option if is_shell && option.starts_with('-') && option.ends_with('o') => drop(arguments.next()),
            option if option.starts_with('-') => {}
            _ => return Ok(false),
        }
    }
    Ok(!is_filter)
}
