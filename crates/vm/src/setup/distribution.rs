//! The host's distribution, and the commands that give it what the guest needs.

use ptslice_system::process::variable;
use std::fs;
use std::path::PathBuf;

/// The host's file at `path`, which is relative to its root.
pub fn host_path(path: &str) -> PathBuf {
    PathBuf::from(variable("PTSLICE_HOST_ROOT").unwrap_or("/".into())).join(path)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Arch,
    Debian,
    Fedora,
    Other,
}

pub struct Distribution {
    pub name: String,
    family: Family,
}

impl Distribution {
    pub fn of_host() -> Self {
        let read = |path| fs::read_to_string(host_path(path));
        Self::parse(
            &read("etc/os-release").or_else(|_| read("usr/lib/os-release")).unwrap_or_default(),
        )
    }

    fn parse(os_release: &str) -> Self {
        let field = |key: &str| {
            let value =
                os_release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            value.and_then(shlex::split).unwrap_or_default().join(" ")
        };
        let family = |id| match id {
            "arch" => Some(Family::Arch),
            "debian" | "ubuntu" => Some(Family::Debian),
            "fedora" => Some(Family::Fedora),
            // These call themselves like Fedora, and lack its packages.
            "rhel" | "centos" | "ol" | "amzn" => Some(Family::Other),
            _ => None,
        };
        let ids = format!("{} {}", field("ID"), field("ID_LIKE"));
        let name = field("PRETTY_NAME");
        Self {
            name: if name.is_empty() { "Linux".into() } else { name },
            family: ids.split(' ').find_map(family).unwrap_or(Family::Other),
        }
    }

    /// Installs apt, Debian's keys and a list that has a mirror's address.
    pub fn command_for_fetching(&self) -> Option<&'static str> {
        match self.family {
            Family::Debian => Some("sudo apt install debian-archive-keyring python-apt-common"),
            Family::Fedora => Some("sudo dnf install apt debian-keyring python3-apt"),
            Family::Arch | Family::Other => None,
        }
    }

    pub fn cure_for_qemu(&self) -> String {
        match (self.family, self.command_for_fetching()) {
            (Family::Arch, _) => "Install it: sudo pacman -Syu qemu-system-x86".into(),
            (Family::Fedora, Some(command)) => {
                format!("Fedora's has no plugins. Let ptslice fetch Debian's: {command}")
            }
            (_, Some(command)) => format!("Let ptslice fetch Debian's: {command}"),
            (_, None) => {
                "Build QEMU 11.1, and name its build/qemu-system-x86_64 in PTSLICE_QEMU:\n  \
                 ./configure --target-list=x86_64-softmmu --enable-plugins --enable-virtfs && make"
                    .into()
            }
        }
    }

    pub fn cure_for_kernel(&self) -> String {
        match (self.family, self.command_for_fetching()) {
            (Family::Arch, _) => "Install one: sudo pacman -Syu linux".into(),
            (_, Some(command)) => format!("Let ptslice fetch Debian's: {command}"),
            (_, None) => "Install Linux 6.13 or later, with its 9p modules.".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derivative_belongs_to_the_first_family_that_it_names() {
        for (os_release, family) in [
            ("VERSION_ID=44\nID=fedora\n", Family::Fedora),
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n", Family::Debian),
            ("ID_LIKE='arch'\nID=\"endeavouros\"\n", Family::Arch),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n", Family::Other),
            ("ID=\"rhel\"\nID_LIKE=\"fedora\"\n", Family::Other),
            ("ID=\"unclosed\n", Family::Other),
            ("", Family::Other),
        ] {
            assert_eq!(Distribution::parse(os_release).family, family, "{os_release}");
        }
    }
}
