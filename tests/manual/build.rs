//! Joins the guide's samples into the one file that its reader ends up with.

use std::{env, error::Error, fs, path::Path};

const GUIDE: &str = "../../docs/guide.md";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={GUIDE}");
    let (mut program, mut is_rust) = (String::new(), false);
    // Prose becomes blank lines, so that the compiler's line numbers are the guide's.
    for line in fs::read_to_string(GUIDE)?.lines() {
        match line.strip_prefix("```") {
            Some(language) => is_rust = language.starts_with("rust"),
            None if is_rust => program += line,
            None => {}
        }
        program.push('\n');
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("guide.rs"), program)?)
}
