//! Where Debian's archive is, as far as the host knows.

use crate::setup::distribution::host_path;
use ptslice_system::process::{find_program, variable};
use std::fs;
use std::process::Command;

const RELEASES: [&str; 10] = [
    "bullseye",
    "bookworm",
    "trixie",
    "forky",
    "duke",
    "sid",
    "oldstable",
    "stable",
    "testing",
    "unstable",
];

/// python-apt describes several distributions here. Ubuntu installs it by default.
const TEMPLATES: [&str; 2] =
    ["usr/share/python-apt/templates/debian.info", "usr/share/python-apt/templates/Debian.info"];

pub fn has_apt() -> bool {
    ["apt-get", "dpkg-deb"].iter().all(|program| find_program(program.as_ref()).is_some())
}

/// Whether the host is Debian, or its user has named a mirror.
pub fn is_configured() -> bool {
    has_apt() && !configured().is_empty()
}

pub fn can_be_fetched() -> bool {
    has_apt() && !mirrors().is_empty()
}

/// Those to try, in turn.
pub fn mirrors() -> Vec<String> {
    let configured = configured();
    if !configured.is_empty() {
        return configured;
    }
    let template = TEMPLATES.iter().find_map(|path| fs::read_to_string(host_path(path)).ok());
    let template = template.unwrap_or_default();
    let main = template.lines().find_map(|line| line.strip_prefix("BaseURI:"));
    main.map(|uri| uri.trim().to_owned()).into_iter().collect()
}

/// `PTSLICE_DEBIAN_MIRROR`, or else those of the host's sources that look like Debian's. One that isn't
/// fails the check of its signature later.
fn configured() -> Vec<String> {
    if let Some(mirror) = variable("PTSLICE_DEBIAN_MIRROR") {
        return vec![mirror.to_string_lossy().into_owned()];
    }
    let format = "$(RELEASE) $(COMPONENT) $(REPO_URI)";
    let mut command = Command::new("apt-get");
    let listed = command.args(["indextargets", "--no-release-info", "--format", format]).output();
    listed.map_or(Vec::new(), |listed| mirrors_in(&String::from_utf8_lossy(&listed.stdout)))
}

fn mirrors_in(targets: &str) -> Vec<String> {
    let mut mirrors = Vec::new();
    for line in targets.lines() {
        if let [release, "main", uri] = line.split(' ').collect::<Vec<_>>()[..]
            && RELEASES.contains(&release)
            && !mirrors.contains(&uri.to_owned())
        {
            mirrors.push(uri.to_owned());
        }
    }
    mirrors.sort_by_key(|uri| !uri.ends_with("/debian/"));
    mirrors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sources_of_a_debian_release_are_taken_for_mirrors() {
        let targets = "stable main file:/vendor/\n\
                       noble main file:/ubuntu/\n\
                       bookworm-security main file:/security/\n\
                       bookworm stable file:/other/debian/\n\
                       bookworm main file:/debian/\n\
                       bookworm main file:/debian/\n";
        assert_eq!(mirrors_in(targets), ["file:/debian/", "file:/vendor/"]);
    }
}
