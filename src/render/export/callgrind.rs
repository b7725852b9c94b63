//! Callgrind's profile format.

use super::subject::Subject;
use anyhow::Result;
use ptslice_analysis::Sources;
use ptslice_analysis::profile::graph::{self, CallCost, Graph, Name};
use ptslice_text::printable;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

pub fn write(
    subject: &mut Subject<'_>,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let graph =
        graph::by_line(&subject.selection, &subject.decoded, sources)?.unwrap_or_else(|| {
            subject.note(format!(
                "no source lines: no debug information was found; {}",
                Sources::CURE
            ));
            graph::by_function(&subject.decoded.report.profile)
        });
    sources.warnings().for_each(|warning| subject.warn(warning));

    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: ptslice {}",
        env!("CARGO_PKG_VERSION")
    )?;
    writeln!(out, "cmd: {}", subject.title())?;
    for remark in subject.remarks() {
        writeln!(out, "desc: Note: {remark}")?;
    }
    writeln!(out, "positions: line\nevents: Ir\nsummary: {}", subject.instructions())?;
    Ok(write_graph(&graph, out)?)
}

fn write_graph(graph: &Graph, out: &mut dyn Write) -> io::Result<()> {
    let mut numbers = FxHashMap::default();
    // Every name gets a number, so that one which starts with `(1)` isn't taken for a reference.
    // KCachegrind ties a function's number to its first file, hence `scope`.
    let mut numbered = |kind: &'static str, scope: &str, text: &str| {
        let next = numbers.len() + 1;
        match *numbers.entry((kind, scope.to_owned(), text.to_owned())).or_insert(next) {
            new if new == next => format!("({new}) {}", printable(text)),
            known => format!("({known})"),
        }
    };
    let mut spell = |name: &Name| {
        let function = numbered("fn", &format!("{}/{}", name.object, name.file), &name.function);
        [numbered("ob", "", &name.object), numbered("fl", "", &name.file), function]
    };
    let mut total = 0;
    for (name, costs) in graph {
        let [object, file, function] = spell(name);
        writeln!(out, "\nob={object}\nfl={file}\nfn={function}")?;
        for (line, count) in &costs.lines {
            writeln!(out, "{line} {count}")?;
            total += count;
        }
        for ((line, callee), CallCost { times, inclusive }) in &costs.calls {
            let [object, file, function] = spell(callee);
            if (&callee.object, &callee.file) != (&name.object, &name.file) {
                writeln!(out, "cob={object}\ncfi={file}")?;
            }
            writeln!(out, "cfn={function}")?;
            // The trace may have missed the call itself. After `calls=0`, callgrind_annotate would
            // take the callee's instructions for the caller's own.
            writeln!(out, "calls={} {}\n{line} {inclusive}", times.max(&1), callee.line)?;
        }
    }
    writeln!(out, "\ntotals: {total}")
}
