//! Compiles this crate a second time, as the shared object that QEMU loads.
//!
//! Stable cargo can't depend on a cdylib's file, and `cargo install` installs only programs.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(plugin)");
    println!("cargo::rerun-if-changed=src");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/lib.rs", "--crate-name=softpt", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["--cfg=plugin", "-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort"]);
    rustc.args(["-Cstrip=symbols", "--target"]).arg(variable("TARGET"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join("softpt.so"));
    assert!(rustc.status().expect("rustc runs").success(), "the plugin does not compile");
}
