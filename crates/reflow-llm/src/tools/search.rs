//! Finds files by folder, name and content.

use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::{GlobBuilder, GlobMatcher};
use regex::RegexBuilder;

use super::Files;
use super::files::{about, gather, read_bounded};
use super::jail::PRIVATE;

const MAX_MATCH_BYTES: usize = 500;

impl Files {
    /// The names in a folder.
    pub fn list(&self, path: &str) -> io::Result<String> {
        let line = |entry: fs::DirEntry| {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            format!("{}{}\n", entry.file_name().display(), if is_folder { "/" } else { "" })
        };
        let mut lines: Vec<_> =
            about(path, || fs::read_dir(self.resolve(path)?)?.map(|entry| entry.map(line)).collect())?;
        lines.sort();
        Ok(gather(lines, "(empty folder)"))
    }

    /// The files under `path` that match a pattern such as `src/**/*.rs`, less those that git ignores.
    pub fn glob(&self, path: &str, pattern: &str) -> io::Result<String> {
        let (root, matcher) = (self.root(path)?, matcher(pattern)?);
        let found = (self.walk(&root)).filter(|file| {
            matcher.is_match(file) || file.strip_prefix(&root).is_ok_and(|inner| matcher.is_match(inner))
        });
        Ok(gather(found.map(|file| format!("{}\n", self.jail.relative(&file).display())), "No files match."))
    }

    /// The lines that match a regular expression, in the files under `path` that match `glob` and that git does not ignore.
    pub fn grep(&self, path: &str, pattern: &str, glob: Option<&str>, ignore_case: bool) -> io::Result<String> {
        let regex = RegexBuilder::new(pattern).case_insensitive(ignore_case).build().map_err(io::Error::other)?;
        let only = glob.map(|glob| matcher(&format!("**/{}", glob.trim_start_matches("./")))).transpose()?;
        let matches_in = |file: PathBuf| -> Vec<String> {
            // A file that is not text has no lines to match.
            let text = read_bounded(&file).ok().filter(|text| !text.contains('\0')).unwrap_or_default();
            let found = text.lines().zip(1..).filter(|(line, _)| regex.is_match(line));
            let name = self.jail.relative(&file).display();
            found
                .map(|(line, number)| {
                    format!("{name}:{number}:{}\n", &line[..line.floor_char_boundary(MAX_MATCH_BYTES)])
                })
                .collect()
        };
        let root = self.root(path)?;
        let files = self.walk(&root).filter(|file| only.as_ref().is_none_or(|only| only.is_match(file)));
        Ok(gather(files.flat_map(matches_in), "No lines match."))
    }

    fn root(&self, path: &str) -> io::Result<PathBuf> {
        about(path, || self.resolve(path).and_then(|root| fs::metadata(&root).map(|_| root)))
    }

    /// The readable files that git would not ignore. Links are not followed.
    fn walk(&self, root: &Path) -> impl Iterator<Item = PathBuf> {
        let mut builder = ignore::WalkBuilder::new(root);
        builder.hidden(false).require_git(false).sort_by_file_name(Ord::cmp);
        builder.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != PRIVATE);
        let files = builder.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        files.map(ignore::DirEntry::into_path).filter(|file| self.jail.check_read(file).is_ok())
    }
}

fn matcher(pattern: &str) -> io::Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
    Ok(glob.map_err(io::Error::other)?.compile_matcher())
}
