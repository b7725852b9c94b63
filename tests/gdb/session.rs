//! Typing commands into gdb.

use crate::support::{launcher, ptslice, stdout_of};
use std::path::Path;
use std::process::{Command, Stdio};

const SEPARATOR: &str = "\n-- next --\n";
const END_OF_HISTORY: &str = "No more reverse-execution history";
/// What later versions of gdb say instead.
const NEWER_END_OF_HISTORY: &str = "Reached end of recorded history";

/// `ptslice gdb` on a trace.
pub fn ptslice_gdb(trace: &Path, flags: &[&str]) -> Command {
    let mut command = ptslice();
    command.arg("gdb").arg(trace).args(flags);
    command
}

/// What gdb says to each command, errors too.
pub fn answers(mut gdb: Command, commands: &[&str]) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    gdb.args(["-nx", "-batch", "-ex", "set debuginfod enabled off"]);
    for command in commands {
        gdb.args(["-ex", &format!("echo {}", SEPARATOR.escape_default()), "-ex", command]);
    }
    gdb.args(["-ex", &format!("echo {}", SEPARATOR.escape_default())]);
    let [out, errors] = [(); 2].map(|()| file.as_file().try_clone().unwrap());
    let status = gdb.stdin(Stdio::null()).stdout(out).stderr(errors).status().unwrap();
    let said = String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned();
    assert!(status.success() && !said.contains("Python Exception"), "{status}\n{said}");
    said.split(SEPARATOR).skip(1).map(String::from).collect()
}

/// Each line is a command, and after `=>` the pieces that its answer must have in this order, between `..`.
#[track_caller]
pub fn converse(gdb: Command, dialogue: &str) {
    let lines = dialogue.trim().lines().map(|line| line.split_once("=>").unwrap_or((line, "")));
    let (commands, expected): (Vec<_>, Vec<_>) = lines.map(|(a, b)| (a.trim(), b)).unzip();
    let mut transcript = String::new();
    for ((command, pieces), answer) in commands.iter().zip(expected).zip(answers(gdb, &commands)) {
        transcript += &format!("(gdb) {command}\n{answer}");
        // With this a `$` at the end of a piece stands for the end of a line.
        let answer = answer.replace('\n', "$\n").replace(NEWER_END_OF_HISTORY, END_OF_HISTORY);
        let mut rest = &*answer;
        for piece in pieces.split("..").map(str::trim) {
            rest = rest.split_once(piece).unwrap_or_else(|| panic!("{transcript}\nno {piece:?}")).1;
        }
    }
}

/// The same, ready for gdb's own arguments.
pub fn started(trace: &Path, flags: &[&str]) -> Command {
    let mut command = ptslice_gdb(trace, flags);
    command.arg("--");
    command
}

/// A gdb that runs the script which `--setup` wrote.
pub fn set_up(trace: &Path, flags: &[&str], directory: &Path) -> Command {
    let script = stdout_of(ptslice_gdb(trace, flags).arg("--setup").arg(directory));
    let mut gdb = launcher("gdb");
    gdb.args(["-x", script.trim_end()]);
    gdb
}
