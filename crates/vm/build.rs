//! Compiles the guest's first process, a static program of its own that ptslice carries as bytes.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "src/first.rs";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(first_process)");
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        SOURCE,
        "--edition=2024",
        "--cfg=first_process",
        "-Copt-level=2",
        "-Cpanic=abort",
        "-Clto",
    ]);
    rustc.args(["-Crelocation-model=static", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    rustc.args(["-Clink-arg=-nostartfiles", "--target"]).arg(variable("TARGET"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join("first"));
    assert!(rustc.status().expect("rustc runs").success(), "{SOURCE} does not compile");
}
