//! A kernel tree of a few files, built to pass for the kernel of a recording.

use crate::support::stdout_of;
use ptslice_decoder::{Object, Trace, View};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// As in Debian's builds, the compiler's paths are relative and lead nowhere.
const COMPILED_IN: &str = "debian/build/amd64";

/// A recorded function, whose place a stand-in takes.
pub struct Traced {
    pub name: String,
    pub start: u64,
    pub build_id: String,
    /// How far it lies from the kernel's `_text`; 0 in a module.
    from_text: u64,
}

impl Traced {
    pub fn at(trace: &Trace, address: u64) -> Self {
        let symbol = trace.symbol(View::default(), address).unwrap();
        let start = address - symbol.offset;
        let (build_id, from_text) = match trace.locate(View::default(), address).unwrap().object {
            Object::Kernel { build_id, text, .. } => (build_id, start - text),
            Object::Module { build_id, .. } => (build_id, 0),
            other => panic!("{other:?} is no part of the kernel"),
        };
        let build_id = build_id.unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        Self { name: symbol.name.into(), start, build_id, from_text }
    }
}

pub struct Tree(pub PathBuf);

impl Tree {
    pub fn new(root: &Path, release: &str) -> Self {
        let tree = Self(root.into());
        let version: Vec<_> = release.split(|c: char| !c.is_ascii_digit()).collect();
        let [major, minor, stable] = version[..3] else { unreachable!() };
        tree.write(
            "Makefile",
            format!("VERSION = {major}\nPATCHLEVEL = {minor}\nSUBLEVEL = {stable}\n"),
        );
        tree.write("init/main.c", "void start_kernel(void) {}\n");
        tree.write("include/generated/bump.h", "#define BUMP 3\nextern volatile int count;\n");
        tree.write(
            "include/linux/poke.h",
            "#include <generated/bump.h>\n\
             static inline __attribute__((always_inline)) void poke(int by) {\n\
             \tcount += by * BUMP;\n\
             }\n",
        );
        tree.write("fs/unused.c", "#error nothing is built from this\n");
        tree
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn build_vmlinux(&self, traced: &Traced) {
        let place = format!("-Wl,--defsym=_text=body-{},-Ttext=0x40000000", traced.from_text);
        let flags = ["-static", "-no-pie", "-Wl,-e,start_kernel", &place, "init/main.c"];
        self.build("fs/body.c", "body", &traced.build_id, &flags, "vmlinux");
    }

    /// `stem` is its path without the suffix.
    pub fn build_module(&self, stem: &str, function: &str, build_id: &str) {
        self.build(&format!("{stem}.c"), function, build_id, &["-r"], &format!("{stem}.ko"));
    }

    /// One function of some kilobytes, in which every other line is inlined.
    fn build(&self, source: &str, function: &str, build_id: &str, flags: &[&str], output: &str) {
        let lines: String = (1..200).map(|n| format!("\tpoke({n});\n\tcount = {n};\n")).collect();
        let head = format!("#include <linux/poke.h>\nvoid body(void) asm(\"{function}\");\n");
        self.write(source, format!("{head}volatile int count;\nvoid body(void) {{\n{lines}}}\n"));
        let mut compiler = Command::new("cc");
        compiler.args(["-O1", "-g", "-nostdlib", "-Iinclude", source, "-o", output]).args(flags);
        compiler.arg(format!("-fdebug-prefix-map={}={COMPILED_IN}", self.0.display()));
        stdout_of(compiler.arg(format!("-Wl,--build-id=0x{build_id}")).current_dir(&self.0));
    }

    /// By addr2line, each as `FILE:LINE TEXT`, the innermost first.
    pub fn lines_at(&self, file: &str, function: &str, offset: u64) -> Vec<String> {
        let mut addr2line = Command::new("addr2line");
        addr2line.arg("-ie").arg(self.0.join(file)).arg(format!("{function}+{offset:#x}"));
        let with_text = |place: &str| {
            let place = place.rsplit_once(&format!("{COMPILED_IN}/")).unwrap().1;
            let (file, line) = place.split(' ').next().unwrap().split_once(':').unwrap();
            let source = fs::read_to_string(self.0.join(file)).unwrap();
            let text = source.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap();
            format!("{file}:{line} {}", text.trim())
        };
        stdout_of(&mut addr2line).lines().map(with_text).collect()
    }
}
