//! Checking a kernel's configuration against the fragment that we ship.

pub const FRAGMENT: &str = include_str!("guest.config");

/// The options that may be modules, and those modules, which the guest loads first.
pub const BOOT_MODULES: [(&str, &str); 6] = [
    ("CONFIG_VIRTIO_PCI", "virtio_pci"),
    ("CONFIG_VIRTIO_CONSOLE", "virtio_console"),
    ("CONFIG_NET_9P", "9pnet"),
    ("CONFIG_NET_9P_VIRTIO", "9pnet_virtio"),
    ("CONFIG_9P_FS", "9p"),
    ("CONFIG_OVERLAY_FS", "overlay"),
];

/// The lines of the fragment that `config` needs and lacks.
pub fn missing(config: &str, has_modules: bool, has_several_cpus: bool) -> Vec<&'static str> {
    let needed = FRAGMENT.lines().take_while(|line| !line.starts_with("# Optional"));
    let needed =
        needed.chain(["CONFIG_SMP=y", "CONFIG_ACPI=y"].into_iter().filter(|_| has_several_cpus));
    let has = |line: &str| config.lines().any(|present| present == line);
    let is_module = |option: &str| {
        has_modules
            && BOOT_MODULES.iter().any(|(known, _)| *known == option)
            && has(&format!("{option}=m"))
    };
    let lacks = |line: &&str| line.strip_suffix("=y").is_some_and(|o| !has(line) && !is_module(o));
    needed.filter(lacks).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_needed_is_missed() {
        assert!(missing(FRAGMENT, false, true).is_empty());
        let config = FRAGMENT
            .replace("CONFIG_9P_FS=y", "CONFIG_9P_FS=m")
            .replace("CONFIG_PROC_KCORE=y", "# CONFIG_PROC_KCORE is not set")
            .replace("CONFIG_SMP=y", "");
        assert_eq!(missing(&config, true, false), ["CONFIG_PROC_KCORE=y"]);
        let all = ["CONFIG_9P_FS=y", "CONFIG_PROC_KCORE=y", "CONFIG_SMP=y"];
        assert_eq!(missing(&config, false, true), all);
    }
}
