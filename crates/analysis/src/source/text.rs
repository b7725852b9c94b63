//! The source files themselves.

use super::frame::Frame;
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Debug information may name any file, and no source file is larger.
const MAX_SIZE: u64 = 32 << 20;

pub struct Texts {
    /// Those that the user named come first.
    roots: Vec<PathBuf>,
    given: usize,
    /// When the code from each path was linked.
    built: FxHashMap<String, SystemTime>,
    /// The paths that programs name, as opposed to the kernel and its modules.
    of_programs: FxHashSet<String>,
    paths: FxHashMap<String, Option<PathBuf>>,
    files: FxHashMap<String, Option<Text>>,
    pub warnings: Vec<String>,
}

impl Texts {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        let (built, of_programs, paths, files, warnings) = Default::default();
        Self { given: roots.len(), roots, built, of_programs, paths, files, warnings }
    }

    /// A kernel is built in its source tree, or has a link to it.
    pub fn look_beside(&mut self, vmlinux: &Path) {
        let tree = vmlinux.parent().filter(|tree| tree.join("Makefile").exists());
        self.roots.extend(tree.into_iter().flat_map(|tree| [tree.into(), tree.join("source")]));
    }

    pub fn kernel_tree(&self) -> Option<PathBuf> {
        self.roots.iter().find(|root| root.join("init/main.c").is_file()).cloned()
    }

    /// Warns of a kernel tree whose Makefile has another version than the traced release.
    pub fn check_versions(&mut self, release: &str) {
        for root in &self.roots {
            let makefile = std::fs::read_to_string(root.join("Makefile")).unwrap_or_default();
            let part = |name: &str| makefile.lines().find_map(|line| line.strip_prefix(name));
            let parts = ["VERSION = ", "PATCHLEVEL = ", "SUBLEVEL = "].map(part);
            let Some(version) = parts.into_iter().collect::<Option<Vec<_>>>() else { continue };
            let traced: Vec<_> = release.split(|c: char| !c.is_ascii_digit()).take(3).collect();
            // Some distributions write 0 for every sublevel.
            let known = if traced.get(2) == Some(&"0") { 2 } else { 3 };
            if !traced.starts_with(&version[..known]) {
                let (root, version) = (root.display(), version.join("."));
                self.warnings.push(format!(
                    "{root} is Linux {version}, not {release}, so its text may not fit"
                ));
            }
        }
    }

    pub fn note_build(&mut self, frame: &Frame, built: Option<SystemTime>) {
        if let Some(built) = built
            && !self.built.contains_key(&frame.path)
        {
            self.built.insert(frame.path.clone(), built);
        }
    }

    pub fn note_program(&mut self, frame: &Frame) {
        if !self.of_programs.contains(&frame.path) {
            self.of_programs.insert(frame.path.clone());
        }
    }

    pub fn line(&mut self, frame: &Frame) -> Option<&str> {
        self.file(frame)?.line(frame.line)
    }

    fn file(&mut self, frame: &Frame) -> Option<&Text> {
        if !self.files.contains_key(&frame.path) {
            let file = self.read(frame);
            self.files.insert(frame.path.clone(), file);
        }
        self.files[&frame.path].as_ref()
    }

    pub fn path(&mut self, frame: &Frame) -> Option<PathBuf> {
        if !self.paths.contains_key(&frame.path) {
            let path = self.find(frame);
            self.paths.insert(frame.path.clone(), path);
        }
        self.paths[&frame.path].clone()
    }

    /// Warns if the file is newer than the build.
    fn find(&mut self, frame: &Frame) -> Option<PathBuf> {
        // A kernel's file has its place in the tree. Of any other, the longest tail that exists is it.
        let mut tails = vec![frame.file.trim_start_matches('/')];
        if frame.file == frame.path {
            tails.extend(frame.file.match_indices('/').map(|(at, _)| &frame.file[at + 1..]));
        }
        // A program's /home/me/lib/sort.c is not the kernel's lib/sort.c.
        let is_of_program = self.of_programs.contains(&frame.path);
        let roots = if is_of_program { &self.roots[..self.given] } else { &self.roots };
        let moved =
            tails.into_iter().flat_map(|tail| roots.iter().map(move |root| root.join(tail)));
        let is_source =
            |path: &PathBuf| path.metadata().is_ok_and(|m| m.is_file() && m.len() < MAX_SIZE);
        let path = moved.chain([PathBuf::from(&frame.path)]).find(is_source)?;
        let changed = path.metadata().and_then(|metadata| metadata.modified()).ok();
        // A copy's time tells nothing about when it was edited.
        let is_original = path.canonicalize().ok() == Path::new(&frame.path).canonicalize().ok();
        if is_original && self.built.get(&frame.path).is_some_and(|&built| changed > Some(built)) {
            let warning =
                format!("{} changed after the build, so its text may not fit", path.display());
            self.warnings.push(warning);
        }
        Some(path)
    }

    fn read(&mut self, frame: &Frame) -> Option<Text> {
        let bytes = std::fs::read(self.path(frame)?).ok()?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let breaks = memchr::memchr_iter(b'\n', text.as_bytes());
        let starts = [0].into_iter().chain(breaks.map(|at| at + 1)).collect();
        Some(Text { text, starts })
    }
}

struct Text {
    text: String,
    /// Of each line.
    starts: Vec<usize>,
}

impl Text {
    /// They count from 1.
    fn line(&self, number: u32) -> Option<&str> {
        let start = *self.starts.get(number.checked_sub(1)? as usize)?;
        self.text[start..].lines().next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_tree_has_text_for_a_module_but_not_for_a_program() {
        let tree = tempfile::tempdir().unwrap();
        std::fs::write(tree.path().join("Makefile"), "").unwrap();
        std::fs::write(tree.path().join("sort.h"), "one\r\n\nthree\n").unwrap();
        let mut texts = Texts::new(Vec::new());
        texts.look_beside(&tree.path().join("vmlinux"));
        let at =
            |path: &str, line| Frame { function: None, file: path.into(), path: path.into(), line };

        let lines =
            [0, 1, 2, 3, 4].map(|n| texts.line(&at("/gone/module/sort.h", n)).map(String::from));
        assert_eq!(
            lines.each_ref().map(Option::as_deref),
            [None, Some("one"), Some(""), Some("three"), None]
        );
        let of_program = at("/gone/program/sort.h", 1);
        texts.note_program(&of_program);
        assert_eq!(texts.line(&of_program), None);
    }
}
