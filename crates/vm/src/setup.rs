//! Finding the QEMU and the kernel to use, and fetching what is missing.

mod choice;
pub mod distribution;

use crate::cache::Cache;
use crate::debian::{self, Flavour, Part, Refresh};
use crate::kernel::{Kernel, installed};
use anyhow::{Result, bail};
use choice::Choice;
use distribution::Distribution;
use ptslice_system::Unsupported;
use std::path::{Path, PathBuf};

const STOCK_KERNEL: Part = Part::Kernel(Flavour::Generic);

/// What to fetch ahead of its first use.
pub struct Setup {
    pub refresh: Refresh,
    pub flavour: Flavour,
    pub with_perf: bool,
}

/// Where [`Setup::run`] found or put things.
pub struct Installed {
    pub qemu: PathBuf,
    pub kernel: PathBuf,
    pub release: String,
    pub perf: Option<PathBuf>,
}

/// What a guest would use, or the cause and the cure of why there is none.
pub struct Survey {
    pub distribution: String,
    pub qemu: Result<String>,
    pub kernel: Result<String>,
}

impl Setup {
    pub fn run(&self) -> Result<Installed> {
        let cache = Cache::open()?;
        let mut order = Order::default();
        let qemu = order.add(Part::Qemu, choice::qemu(&cache)?);
        let part = Part::Kernel(self.flavour);
        let wants_newest = self.refresh == Refresh::All && debian::can_be_fetched();
        let choice = if part != STOCK_KERNEL || wants_newest {
            Choice::Debian
        } else {
            choice::kernel(&cache)
        };
        let kernel = order.add(part, choice);
        if self.with_perf {
            order.parts.push(Part::Perf);
        }
        order.place(&cache, self.refresh)?;
        let kernel = kernel.map_or_else(|| Kernel::at(&part.program(&cache)), Ok)?;
        Ok(Installed {
            qemu: qemu.unwrap_or_else(|| Part::Qemu.program(&cache)),
            kernel: kernel.image,
            release: kernel.release,
            perf: if self.with_perf { Some(Part::Perf.program(&cache)) } else { None },
        })
    }

    /// Tells what [`Setup::run`] would come to, and fetches nothing.
    pub fn survey() -> Survey {
        let qemu = || {
            let cache = Cache::open()?;
            describe(&cache, Part::Qemu, choice::qemu(&cache)?, |path| path.display().to_string())
        };
        let kernel = || {
            let cache = Cache::open()?;
            let name =
                |kernel: Kernel| format!("Linux {}, {}", kernel.release, kernel.image.display());
            describe(&cache, STOCK_KERNEL, choice::kernel(&cache), name)
        };
        Survey { distribution: Distribution::of_host().name, qemu: qemu(), kernel: kernel() }
    }
}

fn describe<T>(
    cache: &Cache,
    part: Part,
    choice: Choice<T>,
    name: fn(T) -> String,
) -> Result<String> {
    const TO_FETCH: &str = "Debian's will be fetched at the first use";
    let cached = part.program(cache);
    Ok(match choice {
        Choice::Host(found) => name(found),
        Choice::Debian if cached.exists() => format!("Debian's, {}", cached.display()),
        Choice::Debian => TO_FETCH.into(),
        Choice::DebianInstead(unfit) => format!("{TO_FETCH}, since\n{}", unfit.cause),
        Choice::Nothing(unfit) => bail!("{unfit}"),
    })
}

/// What to fetch from Debian. Fetching parts together downloads the package lists only once, and one
/// error names all that the host lacks.
#[derive(Default)]
struct Order {
    parts: Vec<Part>,
    /// Why the host's own won't do, for those of the parts that stand in.
    stand_ins: Vec<choice::Unfit>,
    lacking: Vec<String>,
}

impl Order {
    /// Returns the host's own, if that was chosen.
    fn add<T>(&mut self, part: Part, choice: Choice<T>) -> Option<T> {
        match choice {
            Choice::Host(found) => return Some(found),
            Choice::Debian => self.parts.push(part),
            Choice::DebianInstead(unfit) => {
                self.parts.push(part);
                self.stand_ins.push(unfit);
            }
            Choice::Nothing(unfit) => self.lacking.push(unfit.to_string()),
        }
        None
    }

    fn place(self, cache: &Cache, refresh: Refresh) -> Result<()> {
        if !self.lacking.is_empty() {
            bail!(Unsupported(format!("can't set up the guest: {}", self.lacking.join("\n\n"))));
        }
        for unfit in &self.stand_ins {
            log::info!("{}", unfit.cause);
        }
        debian::provide(cache, &self.parts, refresh).map_err(|error| {
            let cures = self.stand_ins.iter().filter_map(|unfit| unfit.local_cure.clone());
            let lines: Vec<_> = [format!("{error:#}")].into_iter().chain(cures).collect();
            Unsupported(lines.join("\n")).into()
        })
    }
}

/// Fetches Debian's if there is no other.
pub fn require_qemu(cache: &Cache) -> Result<PathBuf> {
    let mut order = Order::default();
    let qemu = order.add(Part::Qemu, choice::qemu(cache)?);
    order.place(cache, Refresh::Missing)?;
    Ok(qemu.unwrap_or_else(|| Part::Qemu.program(cache)))
}

/// The kernel at `path`. A lone copy of a cached image gets that one's modules and configuration.
pub fn own_kernel(cache: &Cache, path: &Path) -> Result<Kernel> {
    if let Some(kernel) = installed::in_place_of_unreadable(cache, path)? {
        return Ok(kernel);
    }
    let kernel = Kernel::at(path)?;
    for flavour in [Flavour::Generic, Flavour::Rt] {
        if let Ok(cached) = Kernel::at(&Part::Kernel(flavour).program(cache))
            && kernel.is_lone_copy_of(&cached)
        {
            return Ok(cached);
        }
    }
    Ok(kernel)
}

/// The kernel for a guest without `--kernel`: Debian's, or the host's.
pub fn default_kernel(cache: &Cache) -> Result<Kernel> {
    let mut order = Order::default();
    order.add(Part::Qemu, choice::qemu(cache)?);
    let kernel = order.add(STOCK_KERNEL, choice::kernel(cache));
    order.place(cache, Refresh::Missing)?;
    kernel.map_or_else(|| Kernel::at(&STOCK_KERNEL.program(cache)), Ok)
}
