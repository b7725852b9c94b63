//! Did the test run the patch? diff-cover answers from the lcov export and a git diff.

use crate::support::module;
use crate::support::{ptslice, stdout_of};
use crate::values_in_guest::recording;
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::Command;

/// It goes in place of `REQUEST(nothing) {}`. Its comments say what must be found.
const PATCH: &str = "
__attribute__((noipa)) static void never_called(void) {
    table[1][0] = 1; // missed
    spin(3); // missed
}

REQUEST(nothing) {
    table[2][0] = 1; // run
    spin(2); // run
    if (mailbox[9]) { // run
        table[3][0] = 1; // missed
        never_called(); // missed
    }
}";
const IDLE_FILE: &str = "void idle(volatile int *flag) {\n    *flag = 1; // missed\n}\n";

fn git(tree: &Path, words: &str) {
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"];
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(tree);
    stdout_of(git.args(identity).args(words.split(' ')));
}

fn original() -> String {
    fs::read_to_string(module::workloads().join("priced.c")).unwrap()
}

fn write_patch(tree: &Path) {
    let patched = original().replace("REQUEST(nothing) {}", PATCH);
    fs::write(tree.join("drivers/priced.c"), patched).unwrap();
    fs::write(tree.join("drivers/idle.c"), IDLE_FILE).unwrap();
}

/// Makes build/priced.ko as a kernel is built: beside the sources, with a link to them.
pub fn build_patched_module(directory: &Path) {
    fs::create_dir_all(directory.join("linux/drivers")).unwrap();
    write_patch(&directory.join("linux"));
    let build = directory.join("build");
    module::build_from("../linux/drivers/priced.c".as_ref(), &build, &["../linux/drivers/idle.c"]);
    std::os::unix::fs::symlink("../linux", build.join("source")).unwrap();
}

/// Leaves the files as they were built, with the patch as the last commit.
fn make_history(tree: &Path) {
    fs::write(tree.join("drivers/priced.c"), original()).unwrap();
    for words in
        ["init -q -b base", "add drivers/priced.c", "commit -qm Base", "checkout -qb patch"]
    {
        git(tree, words);
    }
    write_patch(tree);
    git(tree, "add .");
    git(tree, "commit -qm Patch");
}

/// What diff-cover says of each file, after an export with these flags.
fn judge(tree: &Path, flags: &[&str]) -> Value {
    let export = "export ../o.data -o ../o.info --debug-dir ../build --source-dir ../build/source";
    stdout_of(ptslice().current_dir(tree).args(export.split(' ')).args(flags));
    let words = "../o.info --compare-branch base --fail-under 100 --json-report ../o.json";
    let output = Command::new("diff-cover").current_dir(tree).args(words.split(' ')).output();
    let output = output.expect("diff-cover is installed");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("below 100"), "{said}");
    serde_json::from_slice::<Value>(&fs::read(tree.join("../o.json")).unwrap()).unwrap()["src_stats"].take()
}

#[track_caller]
fn assert_as_commented(tree: &Path, files: &Value, file: &str) {
    let source = fs::read_to_string(tree.join(file)).unwrap();
    let coverage = fs::read_to_string(tree.join("../o.info")).unwrap();
    let record = coverage.split("SF:").find(|record| record.contains(file)).expect(file);
    let missed = files[file]["violation_lines"].as_array().expect(file);
    for (text, line) in source.lines().zip(1..) {
        if text.ends_with("// run") || text.ends_with("// missed") {
            assert!(record.contains(&format!("\nDA:{line},")), "{file}:{line} is not listed");
            assert_eq!(missed.contains(&line.into()), text.ends_with("missed"), "{file}:{line}");
        }
    }
}

#[test]
#[ignore = "needs diff-cover"]
fn diff_cover_finds_the_lines_of_a_patch_that_never_ran() {
    let tree = recording().with_file_name("linux");
    make_history(&tree);
    assert_as_commented(&tree, &judge(&tree, &[]), "drivers/priced.c");
    let files = judge(&tree, &["--all-files"]);
    assert_as_commented(&tree, &files, "drivers/priced.c");
    assert_as_commented(&tree, &files, "drivers/idle.c");
}
