//! Checking a kernel's configuration against the fragment that we ship.

use std::path::{Path, PathBuf};

/// The options that the guest needs, as a config fragment.
pub const CONFIG_FRAGMENT: &str = include_str!("guest.config");

/// A driver that the guest needs to reach the host. If it is a module, the first process loads it.
pub struct BootDriver {
    option: &'static str,
    pub module: &'static str,
}

pub const BOOT_DRIVERS: [BootDriver; 6] = [
    BootDriver { option: "CONFIG_VIRTIO_PCI", module: "virtio_pci" },
    BootDriver { option: "CONFIG_VIRTIO_CONSOLE", module: "virtio_console" },
    BootDriver { option: "CONFIG_NET_9P", module: "9pnet" },
    BootDriver { option: "CONFIG_NET_9P_VIRTIO", module: "9pnet_virtio" },
    BootDriver { option: "CONFIG_9P_FS", module: "9p" },
    BootDriver { option: "CONFIG_OVERLAY_FS", module: "overlay" },
];

/// A kernel's .config.
pub struct Config {
    /// Where it was found.
    pub path: PathBuf,
    pub text: String,
}

impl Config {
    pub fn read(path: PathBuf) -> Option<Self> {
        let text = std::fs::read_to_string(&path).ok()?;
        if text.contains("\nCONFIG_") { Some(Self { path, text }) } else { None }
    }

    /// The lines of the fragment that a guest with so many CPUs needs, and that this lacks.
    /// `modules` is the directory of the kernel's modules, if they were found.
    pub fn missing(&self, modules: Option<&Path>, cpus: u8) -> Vec<&'static str> {
        let mut needed: Vec<_> =
            CONFIG_FRAGMENT.lines().take_while(|line| !line.starts_with("# Optional")).collect();
        if cpus > 1 {
            needed.extend(["CONFIG_SMP=y", "CONFIG_ACPI=y"]);
        }
        needed.retain(|line| {
            let Some(option) = line.strip_suffix("=y") else { return false };
            let is_loadable = modules.is_some()
                && BOOT_DRIVERS.iter().any(|driver| driver.option == option)
                && self.has(&format!("{option}=m"));
            !self.has(line) && !is_loadable
        });
        needed
    }

    /// The drivers for the boot that it builds as modules.
    pub fn boot_modules(&self) -> impl Iterator<Item = &'static str> {
        let is_module = |driver: &&BootDriver| self.has(&format!("{}=m", driver.option));
        BOOT_DRIVERS.iter().filter(is_module).map(|driver| driver.module)
    }

    fn has(&self, wanted: &str) -> bool {
        self.text.lines().any(|line| line == wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fragment_and_the_check_agree_on_each_option() {
        let (needed, optional) = CONFIG_FRAGMENT.split_once("# Optional").unwrap();
        let missed_without = |line: &str| {
            let text = CONFIG_FRAGMENT.replace(&format!("\n{line}\n"), "\n");
            Config { path: PathBuf::new(), text }.missing(None, 1)
        };
        for line in needed.lines().filter(|line| line.contains("CONFIG_")) {
            assert_eq!(missed_without(line), [line]);
        }
        // merge_config.sh greps for an option's name, and would take a comment for its value.
        for line in optional.lines().filter(|line| line.contains("CONFIG_")) {
            assert!(line.starts_with("CONFIG_") && missed_without(line).is_empty(), "{line}");
        }
        assert!(BOOT_DRIVERS.iter().all(|driver| needed.contains(&format!("{}=y", driver.option))));
        let empty = Config { path: PathBuf::new(), text: String::new() };
        assert!(empty.missing(None, 2).iter().all(|line| CONFIG_FRAGMENT.contains(line)));
    }

    #[test]
    fn only_what_is_needed_is_missed() {
        let mut config = Config { path: PathBuf::new(), text: CONFIG_FRAGMENT.into() };
        assert!(config.missing(None, 2).is_empty());
        config.text = CONFIG_FRAGMENT
            .replace("CONFIG_9P_FS=y", "CONFIG_9P_FS=m")
            .replace("CONFIG_PROC_KCORE=y", "# CONFIG_PROC_KCORE is not set")
            .replace("CONFIG_SMP=y", "");
        assert_eq!(config.missing(Some(Path::new("modules")), 1), ["CONFIG_PROC_KCORE=y"]);
        let all = ["CONFIG_9P_FS=y", "CONFIG_PROC_KCORE=y", "CONFIG_SMP=y"];
        assert_eq!(config.missing(None, 2), all);
    }
}
