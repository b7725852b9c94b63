//! Source lines, of a program with debug information.

use crate::support::{Guest, workload_with};
use crate::terminal::Browser;

const SOURCE: &str = include_str!("../workloads/export_load.c");

#[test]
fn the_code_pane_has_the_lines_that_ran() {
    let built = workload_with("export_load", "export_load", &["-static", "-O0"]);
    let guest = Guest::new();
    std::fs::copy(built, guest.directory().join("load")).unwrap();
    let run = guest.run("ptslice record --no-report -o load.data -f ./load:work --user -- ./load");
    let (text, line) = SOURCE.lines().zip(1..).find(|(text, _)| text.contains("sink++")).unwrap();

    // Interrupts may add rows anywhere but at the function's end.
    let mut browser = Browser::start(&run.path("load.data"), "-w 2");
    browser.press("/script\r\t").sees(&format!(" export_load.c:{line} {text}"));
    let last = format!("export_load.c:{}", line + 1);
    browser.press("G").is_on(&format!("{last} }}")).sees(&format!("{last} ─"));
    browser.press("aG").is_on(" ret ").press("s").is_on(&format!("{last} }}"));
}
