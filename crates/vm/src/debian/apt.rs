//! apt with a state of its own: it needs no root, and neither reads nor changes what is installed.

use super::mirrors::{has_apt, mirrors};
use crate::setup::distribution::{Distribution, host_path};
use crate::{cache, tether::Tethered};
use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ptslice_system::process::variable;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

/// apt reads these after the host's settings. They keep the host's proxies, drop its hooks, and insist
/// on signatures.
const SETTINGS: &str = r#"
#clear APT::Update;
#clear APT::Architectures;
#clear APT::Default-Release;
#clear DPkg;
APT::Architecture "amd64";
APT::Update::Error-Mode "any";
APT::Get::AllowUnauthenticated "false";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Sandbox::User "root";
Acquire::AllowInsecureRepositories "false";
Acquire::AllowDowngradeToInsecureRepositories "false";
Acquire::AllowWeakRepositories "false";
Acquire::Retries "3";
Dir::Cache::pkgcache "pkgcache.bin";
"#;

pub struct Apt {
    state: PathBuf,
    suite: String,
    downloaded_keys: Option<tempfile::TempDir>,
}

impl Apt {
    /// Fetches the suite's package lists from the first mirror that has them, signed by Debian.
    pub fn update(state: &Path, suite: &str) -> Result<Self> {
        ensure!(has_apt(), "fetching it from Debian needs apt and dpkg. {}", how_to_install());
        let mut apt = Self { state: state.join(suite), suite: suite.into(), downloaded_keys: None };
        for directory in ["lists/partial", "empty"] {
            fs::create_dir_all(apt.state.join(directory))?;
        }
        fs::write(apt.state.join("apt.conf"), SETTINGS)?;
        fs::write(apt.state.join("status"), "")?;
        let keyring = apt.keyring()?.display().to_string();
        let mut failure = None;
        for mirror in mirrors() {
            let options = format!("[signed-by={keyring} target=Packages]");
            let suites = suite.strip_suffix("-backports").into_iter().chain([suite]);
            let sources = suites.map(|suite| format!("deb {options} {mirror} {suite} main\n"));
            fs::write(apt.state.join("sources.list"), sources.collect::<String>())?;
            match apt.fetch(apt.command("apt-get").arg("update"), "package lists") {
                Ok(()) => return Ok(apt),
                Err(error) => failure = failure.or(Some(format!("{mirror} failed: {error}"))),
            }
        }
        let failure = failure.unwrap_or("apt's sources name no Debian mirror.".into());
        Err(anyhow!("{failure}\nSet PTSLICE_DEBIAN_MIRROR to the URL of a Debian mirror."))
    }

    /// Debian's keys. A host that hasn't installed them may have them in its own signed archive.
    fn keyring(&mut self) -> Result<PathBuf> {
        const UNCHECKED: &str = "Debian's signatures can't be checked without";
        if let Some(named) = variable("PTSLICE_DEBIAN_KEYRING") {
            ensure!(
                Path::new(&named).is_file(),
                "{UNCHECKED} PTSLICE_DEBIAN_KEYRING={}",
                named.display()
            );
            return Ok(named.into());
        }
        if host_path(KEYRING).is_file() {
            return Ok(std::path::absolute(host_path(KEYRING))?);
        }
        // Not in the cache, whose path may have a space, at which apt would split it.
        let place = self.downloaded_keys.insert(tempfile::tempdir()?).path().to_owned();
        let mut download = Command::new("apt-get");
        download.args([
            "download",
            "-o",
            "APT::Get::AllowUnauthenticated=false",
            "debian-archive-keyring",
        ]);
        let fetched = self.fetch(download.current_dir(&place), "Debian's keys");
        fetched.and_then(|()| self.extract(&place, &place)).map_err(|error| {
            let cure = how_to_install();
            anyhow!("{UNCHECKED} /{KEYRING}: {error}\n{cure}\nOr name such a file in PTSLICE_DEBIAN_KEYRING.")
        })?;
        Ok(place.join(KEYRING))
    }

    /// The names that the suite's `package` depends on.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let package = format!("{package}/{}", self.suite);
        let lines = self.lines_of(self.command("apt-cache").args(["depends", &package]))?;
        let name =
            |line: &String| Some(line.split_once("Depends: ")?.1.trim_matches(['<', '>']).into());
        Ok(lines.iter().filter_map(name).collect())
    }

    /// `package` and all that it needs, each as NAME=VERSION.
    pub fn with_dependencies(&self, package: &str) -> Result<Vec<String>> {
        let mut command = self.command("apt-get");
        let lines =
            self.lines_of(command.args(["install", "--simulate", "-t", &self.suite, package]))?;
        let exact = |line: &String| {
            let (name, rest) = line.strip_prefix("Inst ")?.split_once(" (")?;
            Some(format!("{name}={}", rest.split(' ').next()?))
        };
        Ok(lines.iter().filter_map(exact).collect())
    }

    /// Fetches the packages and unpacks them below `root`.
    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        self.extract(&self.download(packages)?, root)
    }

    /// How many bytes the packages' files have. It fails if the lists lack one of them.
    pub fn download_size(&self, packages: &[String]) -> Result<u64> {
        let size = |line: &String| line.split(' ').nth(2)?.parse::<u64>().ok();
        Ok(self.uris(packages)?.iter().filter_map(size).sum())
    }

    /// Fetches the packages, which apt checks against the signed lists, and returns their directory.
    pub fn download(&self, packages: &[String]) -> Result<PathBuf> {
        // An interrupted download is taken up again as long as it is of the same files.
        let downloads = self.state.join(cache::key(self.uris(packages)?));
        fs::create_dir_all(&downloads)?;
        let mut command = self.command("apt-get");
        self.fetch(command.arg("download").args(packages).current_dir(&downloads), "packages")?;
        Ok(downloads)
    }

    fn uris(&self, packages: &[String]) -> Result<Vec<String>> {
        let mut command = self.command("apt-get");
        command.args(["download", "--print-uris"]).args(packages);
        self.lines_of(command.current_dir(self.state.join("empty")))
    }

    fn extract(&self, downloads: &Path, root: &Path) -> Result<()> {
        let files = fs::read_dir(downloads)?.flatten().map(|entry| entry.path());
        let packages: Vec<_> = files.filter(|f| f.extension() == Some("deb".as_ref())).collect();
        let bar = progress("unpacking", packages.len() as u64);
        for package in packages {
            self.run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(root), |_| ())?;
            bar.inc(1);
        }
        Ok(())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.state.join("apt.conf")).env("LC_ALL", "C");
        for (name, path) in [
            ("Dir::Etc::sourcelist", "sources.list"),
            ("Dir::Etc::sourceparts", "empty"),
            ("Dir::Etc::preferences", "status"),
            ("Dir::Etc::preferencesparts", "empty"),
            ("Dir::State", ""),
            ("Dir::State::lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", ""),
            ("Dir::Log", ""),
        ] {
            command.args(option(name, &self.state.join(path)));
        }
        command
    }

    fn fetch(&self, command: &mut Command, what: &str) -> Result<()> {
        let bar = progress(&format!("fetching {what}"), 100);
        self.run(command.args(["-qq", "-o", "APT::Status-Fd=1"]), |line| {
            let percent = line.strip_prefix("dlstatus:").and_then(|rest| rest.split(':').nth(1));
            if let Some(percent) = percent.and_then(|percent| percent.parse::<f64>().ok()) {
                bar.set_position(percent as u64);
            }
        })
    }

    fn lines_of(&self, command: &mut Command) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        self.run(command, |line| lines.push(line.to_owned()))?;
        Ok(lines)
    }

    /// A failure quotes the program's first error, and the warning that explains it.
    fn run(&self, command: &mut Command, mut on_line: impl FnMut(&str)) -> Result<()> {
        let log = self.state.join("stderr");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut process = Tethered::spawn(command, Vec::new())?;
        let stdout = BufReader::new(process.child.stdout.take().context("it has a pipe")?);
        for line in stdout.split(b'\n').map_while(Result::ok) {
            on_line(&String::from_utf8_lossy(&line));
        }
        let status = process.child.wait()?;
        let said = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        let lines: Vec<_> = said.lines().collect();
        let start = lines.iter().position(|line| line.starts_with("E: ")).unwrap_or(0);
        let excerpt = lines
            .iter()
            .skip(start.saturating_sub(1))
            .take(4)
            .copied()
            .collect::<Vec<_>>()
            .join("\n");
        ensure!(status.success(), "{}, {status}\n{excerpt}", command.get_program().display());
        Ok(())
    }
}

fn how_to_install() -> String {
    match Distribution::of_host().command_for_fetching() {
        Some(command) => format!("Install what is missing: {command}"),
        None => "Install what is missing.".into(),
    }
}

fn option(name: &str, path: &Path) -> [OsString; 2] {
    let mut setting = OsString::from(format!("{name}="));
    setting.push(path);
    ["-o".into(), setting]
}

pub fn progress(what: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length).with_style(style).with_message(what.to_owned());
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}
