//! The README's commands run and print what it shows, and the manual's links lead somewhere.

mod support;

use std::path::Path;
use std::process::Output;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const README: &str = include_str!("../README.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    README.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

fn run(line: &str, directory: &Path) -> Option<Output> {
    let arguments =
        line.strip_prefix("ptslice ").or(line.strip_prefix("cargo run --release -- "))?;
    let mut command = support::ptslice();
    Some(command.args(shlex::split(arguments).unwrap()).current_dir(directory).output().unwrap())
}

#[test]
fn the_commands_run_on_the_host_and_in_guests() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::os::unix::fs::symlink(Path::new(ROOT).join("fixtures"), directory.path().join("fixtures"))
        .unwrap();
    let mut ran = 0;
    for line in blocks("sh\n").flat_map(str::lines) {
        let Some(output) = run(line, directory.path()) else { continue };
        let stderr = String::from_utf8_lossy(&output.stderr);
        let finds_difference = line.starts_with("ptslice diff") && line.contains("-w");
        assert_eq!(output.status.code(), Some(finds_difference.into()), "{line}\n{stderr}");
        if line.starts_with("cargo") {
            let all = format!("{stderr}{}", String::from_utf8_lossy(&output.stdout));
            assert!(all.contains("1 window, 1 complete"), "{line}\n{all}");
        }
        ran += 1;
    }
    assert!(ran > 5);
}

#[test]
fn the_output_is_real() {
    for block in blocks("console\n$ ") {
        let (command, shown) = block.split_once('\n').unwrap();
        let printed = String::from_utf8(run(command, Path::new(ROOT)).unwrap().stdout).unwrap();
        let mut rest = printed.lines();
        for line in shown.lines() {
            assert!(rest.any(|printed| printed == line), "{line:?} is not in:\n{printed}");
        }
    }
}

#[test]
fn links_lead_to_files() {
    let docs =
        std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in docs.filter(|path| path.is_file()).chain([Path::new(ROOT).join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.starts_with("http")) {
            assert!(page.with_file_name(target).exists(), "{}: {target}", page.display());
        }
    }
}

/// A link to a Rust file has a test's name as its text.
#[test]
fn every_limit_names_a_test_that_exists() {
    let docs = Path::new(ROOT).join("docs");
    let page = std::fs::read_to_string(docs.join("limits.md")).unwrap().replace("\n  ", " ");
    let is_limit = |line: &&str| line.starts_with(['-', '|']) && !line.starts_with("|-");
    let limits = page.lines().filter(is_limit).filter(|line| !line.ends_with("| test |"));
    let mut named = 0;
    for limit in limits {
        let links = limit.split('[').filter_map(|link| link.split_once(".rs)")?.0.split_once("]("));
        let tests: Vec<_> = links.collect();
        assert!(!tests.is_empty() || limit.contains("(no test: "), "{limit}");
        for (test, file) in tests {
            let source = std::fs::read_to_string(docs.join(format!("{file}.rs"))).unwrap();
            assert!(source.contains(&format!("fn {test}(")), "{file}.rs has no {test}");
            named += 1;
        }
    }
    assert!(named > 0);
}
