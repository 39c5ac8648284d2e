//! A trace as a tree of text.

use std::fmt::{self, Write};

use super::{Status, Step, StepKind, Trace};

/// Names up to this wide line their durations up.
const NAME_COLUMN: usize = 48;

/// A step with more attributes than this shows them only under `{:#}`.
const FEW_ATTRIBUTES: usize = 3;

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps: Vec<_> = self.steps().collect();
        let mut line = String::new();
        let widths = steps.iter().map(|step| {
            line.clear();
            step.write_label(&mut line);
            3 * step.depth() + line.chars().count()
        });
        let width = widths.filter(|&width| width <= NAME_COLUMN).max().unwrap_or(0);
        let mut rails = Vec::new();
        for (step, has_next) in steps.iter().zip(followed_by_sibling(&steps)) {
            line.clear();
            rails.truncate(step.depth());
            line.extend(rails.iter().skip(1).map(|&open| if open { "│  " } else { "   " }));
            if step.depth() > 0 {
                line.push_str(if has_next { "├─ " } else { "└─ " });
            }
            rails.push(has_next);
            step.write_label(&mut line);
            let padding = width.saturating_sub(line.chars().count());
            line.extend(std::iter::repeat_n(' ', padding));
            if step.start.is_some() {
                write!(line, "  {:>7.1?}", step.duration())?;
            }
            step.write_remarks(&mut line, f.alternate())?;
            write_inert(f, line.trim_end())?;
            f.write_char('\n')?;
        }
        match self.omitted() {
            0 => Ok(()),
            omitted => writeln!(f, "… and {omitted} more steps"),
        }
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn followed_by_sibling(steps: &[&Step]) -> Vec<bool> {
    let mut followed = vec![false; steps.len()];
    let mut seen_at_depth = Vec::new();
    for (step, followed) in steps.iter().zip(&mut followed).rev() {
        seen_at_depth.resize(step.depth() + 1, false);
        *followed = std::mem::replace(&mut seen_at_depth[step.depth()], true);
    }
    followed
}

/// Escapes control characters, so that quoted text can neither break the tree nor drive a terminal.
fn write_inert(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let mut written = 0;
    for (at, control) in text.match_indices(char::is_control) {
        write!(f, "{}{}", &text[written..at], control.escape_debug())?;
        written = at + control.len();
    }
    f.write_str(&text[written..])
}

impl Step {
    pub(crate) fn write_label(&self, line: &mut String) {
        line.push_str(&self.name);
        self.segment().iter().for_each(|segment| segment.write_suffix(line));
        if self.kind == StepKind::Tool {
            line.push_str(" (tool)");
        }
    }

    fn write_remarks(&self, line: &mut String, in_full: bool) -> fmt::Result {
        let mut separator = "  ";
        let mut remark = |text: fmt::Arguments<'_>| write!(line, "{}{text}", std::mem::replace(&mut separator, ", "));
        if self.attempt() > 1 {
            remark(format_args!("attempt {}", self.attempt()))?;
        }
        if self.usage().total() > 0 {
            remark(format_args!("{} tokens", self.usage().total()))?;
        }
        if let Some(dollars) = self.cost().dollars().filter(|dollars| *dollars > 0.0) {
            remark(format_args!("${dollars:.6}"))?;
        }
        if in_full || self.attributes().len() <= FEW_ATTRIBUTES {
            for (key, value) in self.attributes() {
                remark(format_args!("{key}={value}"))?;
            }
        }
        match (self.status, self.error().filter(|_| self.is_cause()), self.skip_reason()) {
            (Status::Done, ..) => Ok(()),
            (Status::Skipped, _, Some(reason)) => remark(format_args!("skipped: {reason}")),
            (Status::Failed, Some(error), _) => remark(format_args!("failed: {error}")),
            (_, Some(error), _) => remark(format_args!("{error}")),
            (status, ..) => remark(format_args!("{status}")),
        }
    }
}
