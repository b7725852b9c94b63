//! Help, man pages and completions.

use super::support::{ptslice, stdout_of};
use std::process::Command;

/// Each command's words and its `--help`.
fn commands(words: Vec<String>) -> Vec<(Vec<String>, String)> {
    let help = stdout_of(ptslice().args(&words).arg("--help"));
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|l| !l.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let inner = names.filter(|name| !["", "help"].contains(name));
    let mut all: Vec<_> =
        inner.flat_map(|name| commands([&words[..], &[name.into()]].concat())).collect();
    all.push((words, help));
    all
}

#[test]
fn every_help_has_examples_that_parse() {
    let all = commands(Vec::new());
    assert!(all.iter().any(|command| command.0 == ["vm", "run"]));
    for (words, help) in all {
        let examples = help.split_once("Examples:\n").map_or("", |parts| parts.1).lines();
        let lines = examples
            .filter_map(|line| line.trim().trim_start_matches("sudo ").strip_prefix("ptslice "));
        let lines: Vec<_> = lines.map(|line| line.split("  ").next().unwrap()).collect();
        assert!(!lines.is_empty(), "`ptslice {}` has no example", words.join(" "));
        for line in lines {
            let mut words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
            words.truncate(
                words.iter().position(|w| ["|", ">", "--"].contains(&&**w)).unwrap_or(words.len()),
            );
            // The flags are checked in order, and help at the end keeps the command from running.
            stdout_of(ptslice().args(words).arg("--help"));
        }
    }
}

#[test]
fn every_command_has_a_man_page_with_its_flags_and_examples() {
    let directory = tempfile::tempdir().unwrap();
    stdout_of(ptslice().args(["man", "-o"]).arg(directory.path()));
    for (words, _) in commands(Vec::new()) {
        let name = [vec!["ptslice".into()], words].concat().join("-");
        let page = std::fs::read_to_string(directory.path().join(format!("{name}.1"))).unwrap();
        assert!(page.contains(".SH EXAMPLES"), "{name}");
    }
}

#[test]
#[ignore = "needs man"]
fn man_shows_a_page_without_warnings() {
    let directory = tempfile::tempdir().unwrap();
    stdout_of(ptslice().args(["man", "-o"]).arg(directory.path()));
    let mut man = Command::new("man");
    man.args(["--warnings", "-l"]).arg(directory.path().join("ptslice-pack.1"));
    let shown = man.env("LC_ALL", "C").output().expect("man is installed");
    let [text, warnings] =
        [shown.stdout, shown.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(text.contains("--source") && text.contains("ptslice pack -o bug.ptpack"), "{text}");
    assert_eq!(warnings, "");
}

#[test]
#[ignore = "needs fish and zsh"]
fn the_shells_complete_system_calls() {
    let bash = r#"source "$0"; COMP_WORDS=(ptslice record -s opena); COMP_CWORD=3
        _ptslice ptslice opena -s; printf '%s\n' "${COMPREPLY[@]}""#;
    let fish = "source $argv[1]; complete -C 'ptslice record -s opena'";
    // zsh completes only on a terminal, so its script is parsed and searched.
    let zsh = r#"zsh -n "$0" && grep -ow -m1 openat "$0""#;
    for (shell, script) in [("bash", bash), ("fish", fish), ("zsh", zsh)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        stdout_of(ptslice().args(["completions", shell]).stdout(file.reopen().unwrap()));
        let offered = stdout_of(Command::new(shell).args(["-c", script]).arg(file.path()));
        assert!(offered.split_whitespace().any(|word| word == "openat"), "{shell}: {offered}");
    }
}
