//! Replaces each value in a POSIX shell script with a variable reference that suits its quoting.
//!
//! The values themselves never enter the script, so a construct misread here can garble a value but
//! cannot run it. What can run one is a command that takes code: see [`super::command`].

use std::collections::HashSet;

use super::command::{self, VALUE, Word};

const MAX_NESTING: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Atom {
    Char(char),
    Value,
}

/// What a value must be, given where it stands.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Text,
    /// It starts an argument, with the values before `through`, so it must not look like an option.
    WordStart {
        through: usize,
    },
    /// The shell evaluates it as arithmetic.
    Integer,
}

pub(super) fn variable(position: usize) -> String {
    format!("reflow_value_{position}")
}

/// The script, and the role of each value in order. Unless `may_run_values`, a command that would is refused.
pub(super) fn rewrite(atoms: &[Atom], may_run_values: bool) -> Result<(String, Vec<Role>), String> {
    let mut script = Rewriter { rest: atoms, may_run_values, ..Rewriter::default() };
    script.commands(None, false)?;
    Ok((script.out, script.roles))
}

struct HereDocument {
    end: String,
    quoted: bool,
}

#[derive(Default)]
struct Rewriter<'a> {
    rest: &'a [Atom],
    out: String,
    roles: Vec<Role>,
    depth: usize,
    may_run_values: bool,
    /// The script's own variables that hold a value, and how often one has been read.
    holders: HashSet<String>,
    relayed: usize,
}

impl Rewriter<'_> {
    fn next(&mut self) -> Option<Atom> {
        self.rest.split_off_first().copied()
    }

    fn at(&self, text: &str) -> bool {
        text.chars().enumerate().all(|(position, c)| self.rest.get(position) == Some(&Atom::Char(c)))
    }

    fn at_any(&self, chars: &str) -> bool {
        matches!(self.rest.first(), Some(&Atom::Char(c)) if chars.contains(c))
    }

    /// Copies `text`, which is ASCII, if it comes next.
    fn copy(&mut self, text: &str) -> bool {
        let found = self.at(text);
        if found {
            self.rest = &self.rest[text.len()..];
            self.out += text;
        }
        found
    }

    fn copy_all(&mut self, chars: &str) {
        while self.at_any(chars)
            && let Some(Atom::Char(c)) = self.next()
        {
            self.out.push(c);
        }
    }

    fn value(&mut self, before: &str, after: &str, role: Role) {
        self.out += &format!("{before}${{{}}}{after}", variable(self.roles.len()));
        self.roles.push(role);
    }

    /// How many values have been met, written out or by way of a variable.
    fn met(&self) -> usize {
        self.roles.len() + self.relayed
    }

    /// Counts a `$name` or `${name}` that comes next, if it holds a value.
    fn note_variable(&mut self) {
        let start = if self.at("${") { 2 } else { 1 };
        let name = self.rest.iter().skip(start).map_while(|atom| match *atom {
            Atom::Char(c) if command::is_in_name(c) => Some(c),
            _ => None,
        });
        self.relayed += usize::from(self.at("$") && self.holders.contains(&name.collect::<String>()));
    }

    /// `is_fed` tells that all these commands have a value as their input.
    fn commands(&mut self, close: Option<&str>, is_fed: bool) -> Result<(), String> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(format!("the command is nested more than {MAX_NESTING} levels deep"));
        }
        let (mut words, mut documents) = (Vec::<Word>::new(), Vec::new());
        let (mut open_cases, mut pipeline_start) = (0_usize, self.met());
        let (mut input_has_value, mut line_runs_input) = (is_fed, false);
        loop {
            self.copy_all(" \t");
            let closes = close.is_some_and(|close| self.at(close) && (open_cases == 0 || close == "`"));
            if closes || self.rest.is_empty() || self.at_any("\n;&|()") {
                let checked = command::check(&mut words, input_has_value, &mut self.roles);
                line_runs_input |= !self.may_run_values && checked?;
                self.holders.extend(command::variables_set(&words, input_has_value).into_iter().map(str::to_owned));
                words.clear();
                if closes || self.rest.is_empty() {
                    self.depth -= 1;
                    return match close {
                        Some(close) if !self.copy(close) => Err(format!("the command lacks a closing {close}")),
                        _ => Ok(()),
                    };
                }
                if self.copy("((") {
                    self.arithmetic('(', ')', 2)?;
                } else if self.copy("(") {
                    self.commands(Some(")"), input_has_value)?;
                } else if !self.copy("||") && self.copy("|") {
                    input_has_value |= self.met() > pipeline_start;
                    self.copy_all(" \t");
                    if documents.is_empty() {
                        self.copy_all("\n");
                    }
                } else {
                    if self.copy("\n") {
                        let runs = std::mem::take(&mut line_runs_input);
                        documents.drain(..).try_for_each(|document| self.here_document(&document, runs))?;
                    }
                    let _ = self.copy(";") || self.copy("&") || self.copy(")");
                    (input_has_value, pipeline_start) = (is_fed, self.met());
                }
            } else if self.at("#") {
                while !self.at("\n")
                    && let Some(atom) = self.next()
                {
                    self.roles.extend((atom == Atom::Value).then_some(Role::Text));
                }
            } else if self.at("<<") && !self.at("<<<") {
                documents.push(self.here_document_start()?);
            } else if self.at_any("<>") {
                let reads = self.at("<");
                self.copy_all("<>&|");
                self.copy_all(" \t");
                input_has_value |= self.word(close)?.has_value() && reads;
            } else if !self.copy("\\\n") {
                let word = self.word(close)?;
                match word.text.as_str() {
                    "case" if words.iter().all(Word::is_keyword) => open_cases += 1,
                    "esac" if words.is_empty() => open_cases = open_cases.saturating_sub(1),
                    _ => {}
                }
                let is_descriptor = self.at_any("<>") && word.text.chars().all(|c| c.is_ascii_digit());
                words.extend((!is_descriptor).then_some(word));
            }
        }
    }

    fn word(&mut self, close: Option<&str>) -> Result<Word, String> {
        let (mut text, first, relayed) = (String::new(), self.roles.len(), self.relayed);
        while !(self.rest.is_empty() || self.at_any(" \t\n;&|()<>") || close.is_some_and(|close| self.at(close))) {
            if self.copy("'") {
                while !self.copy("'") {
                    match self.next().ok_or("the command lacks a closing '")? {
                        Atom::Char(c) => self.literal(c, &mut text),
                        Atom::Value => {
                            self.value("'\"", "\"'", Role::Text);
                            text.push(VALUE);
                        }
                    }
                }
            } else if self.copy("\"") {
                while !self.copy("\"") {
                    if self.rest.is_empty() {
                        return Err("the command lacks a closing \"".to_owned());
                    }
                    self.expanding("", &mut text)?;
                }
            } else {
                self.expanding("\"", &mut text)?;
            }
        }
        Ok(Word { text, values: first..self.roles.len(), relays: self.relayed > relayed })
    }

    fn literal(&mut self, c: char, text: &mut String) {
        self.out.push(c);
        text.push(c);
    }

    /// One step through text in which `$`, a backtick and `\` are special. A value gets `quote` around it.
    fn expanding(&mut self, quote: &str, text: &mut String) -> Result<(), String> {
        self.note_variable();
        if self.copy("$((") {
            self.arithmetic('(', ')', 2)?;
        } else if self.copy("$[") {
            self.arithmetic('[', ']', 1)?;
        } else if self.copy("${") {
            self.arithmetic('{', '}', 1)?;
        } else if self.copy("$(") {
            self.commands(Some(")"), false)?;
        } else if self.copy("`") {
            self.commands(Some("`"), false)?;
        } else {
            match (self.next(), self.rest.first()) {
                (Some(Atom::Value), _) => {
                    self.value(quote, quote, Role::Text);
                    text.push(VALUE);
                }
                (Some(Atom::Char(c @ ('$' | '\\'))), Some(Atom::Value)) => {
                    self.out.push('\\');
                    self.literal(c, text);
                }
                (Some(Atom::Char('\\')), Some(&Atom::Char(escaped))) => {
                    self.next();
                    self.out.push('\\');
                    self.literal(escaped, text);
                }
                (Some(Atom::Char(c)), _) => self.literal(c, text),
                (None, _) => {}
            }
            return Ok(());
        }
        text.push('$');
        Ok(())
    }

    /// Some shells run commands named in arithmetic, which `${…}` can also hold.
    fn arithmetic(&mut self, open: char, close: char, mut depth: usize) -> Result<(), String> {
        while depth > 0 {
            match self.next().ok_or_else(|| format!("the command lacks a closing {close}"))? {
                Atom::Value => self.value("", "", Role::Integer),
                Atom::Char(c) => {
                    depth = depth + usize::from(c == open) - usize::from(c == close);
                    self.out.push(c);
                }
            }
        }
        Ok(())
    }

    /// Writes the marker unquoted, since only such a document can refer to a variable.
    fn here_document_start(&mut self) -> Result<HereDocument, String> {
        let _ = self.copy("<<-") || self.copy("<<");
        self.copy_all(" \t");
        let start = self.out.len();
        let word = self.word(None)?;
        if word.has_value()
            || word.text.is_empty()
            || !word.text.chars().all(|c| c.is_alphanumeric() || "_-.!".contains(c))
        {
            return Err("a here-document must end with a plain word, such as EOF".to_owned());
        }
        let quoted = self.out[start..] != word.text;
        self.out.replace_range(start.., &word.text);
        Ok(HereDocument { end: word.text, quoted })
    }

    fn here_document(&mut self, document: &HereDocument, is_run: bool) -> Result<(), String> {
        let first = self.met();
        while !self.rest.is_empty() {
            self.copy_all("\t");
            let line = self.rest.split(|atom| *atom == Atom::Char('\n')).next().unwrap_or_default();
            let is_end = line.iter().copied().eq(document.end.chars().map(Atom::Char));
            while !self.copy("\n") && !self.rest.is_empty() {
                if document.quoted
                    && self.at_any("\\$`")
                    && let Some(Atom::Char(c)) = self.next()
                {
                    self.out.extend(['\\', c]);
                } else {
                    self.expanding("", &mut String::new())?;
                }
            }
            if is_end {
                break;
            }
        }
        if is_run && self.met() > first { Err(command::refusal("the script that is read from input")) } else { Ok(()) }
    }
}
