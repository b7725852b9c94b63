//! A call that runs through a module, recorded with `--kernel`.

use crate::mirror::Mirror;
use crate::stand_in::{Traced, Tree};
use crate::support::{ptslice, set_up, stdout_of};
use ptslice_analysis::{SourceSearch, Sources};
use ptslice_decoder::{Trace, View};
use std::fs;
use std::path::{Path, PathBuf};

const MODULE: &str = "fs/overlayfs/overlay";

/// Boots the stock kernel as if it had been built in `tree`.
fn record_from(tree: &Tree) -> PathBuf {
    let stock = set_up(&[], "kernel");
    tree.write("vmlinux", "");
    tree.write("arch/x86/boot/bzImage", fs::read(&stock).unwrap());
    for (name, link) in
        [("config", ".config"), ("kernel", "kernel"), ("modules.order", "modules.order")]
    {
        std::os::unix::fs::symlink(stock.with_file_name(name), tree.0.join(link)).unwrap();
    }
    let mut record = ptslice();
    record.args(["record", "--vm", "--values", "--fresh-boot", "--kernel", "."]);
    stdout_of(record.args(["-s", "mkdir,mkdirat", "--", "mkdir", "/made"]).current_dir(&tree.0));
    fs::remove_file(tree.0.join("modules.order")).unwrap();
    tree.write("modules.order", format!("{MODULE}.o\n"));
    tree.0.join("ptslice.data")
}

/// The first function that ran in a module, or in the core kernel.
fn first_function(trace: &Trace, path: &Path, module: Option<&str>) -> Traced {
    let addresses = stdout_of(ptslice().args(["dump", "--ips"]).arg(path));
    let mut addresses = addresses.lines().map(|line| u64::from_str_radix(line, 16).unwrap());
    let is_there = |address: &u64| {
        trace.symbol(View::default(), *address).is_some_and(|symbol| symbol.module == module)
    };
    Traced::at(trace, addresses.find(is_there).unwrap())
}

#[test]
#[ignore = "needs gpg, apt and gdb"]
fn a_modules_lines_come_from_the_tree_that_was_booted_or_from_the_cache() {
    let directory = tempfile::tempdir().unwrap();
    let path = record_from(&Tree(directory.path().into()));
    let trace = Trace::open(&path, &Default::default()).unwrap();
    let release = trace.origin().kernel.unwrap();
    let kernel = first_function(&trace, &path, None);
    let module = first_function(&trace, &path, Some("overlay"));
    // The module is asked about before the kernel.
    let check = |search: &SourceSearch, tree: &Tree| {
        let mut sources = Sources::new(&trace, search).unwrap();
        let ko = format!("{MODULE}.ko");
        for (traced, file, name) in [(&module, &*ko, &*module.name), (&kernel, "vmlinux", "body")] {
            for offset in [0, 5] {
                let frames = sources.frames(View::default(), traced.start + offset).unwrap();
                let line = |frame| format!("{frame} {}", sources.text(frame).unwrap().trim());
                let lines: Vec<_> = frames.iter().map(line).collect();
                assert_eq!(lines, tree.lines_at(file, name, offset));
            }
        }
        assert_eq!(sources.warnings().next(), None);
    };

    let own = Tree::new(directory.path(), &release);
    own.build_vmlinux(&kernel);
    own.build_module(MODULE, &module.name, &module.build_id);
    check(&SourceSearch::default(), &own);
    for built in ["vmlinux", "fs/overlayfs/overlay.ko"] {
        fs::remove_file(own.0.join(built)).unwrap();
    }

    let mirror = Mirror::new(&release, &kernel);
    mirror.tree.build_module(MODULE, &module.name, &module.build_id);
    mirror.publish();
    stdout_of(&mut mirror.ptslice("vm setup --source"));
    let mut search = SourceSearch::default();
    search.fetched = Some(mirror.path("cache/source"));
    check(&search, &mirror.tree);

    // The cache has the module compressed, which gdb can't read.
    let mut gdb = mirror.ptslice("gdb");
    let question = format!("info line *{:#x}", module.start);
    let answer = stdout_of(gdb.arg(&path).args(["--", "-nx", "-batch", "-ex", &question]));
    assert!(answer.contains("Line ") && answer.contains(&format!("<{}>", module.name)), "{answer}");
}
