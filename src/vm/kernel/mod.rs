//! The kernel to boot, with whatever lies around it: its configuration, its modules, its vmlinux.

mod config;
pub mod modules;

pub use config::FRAGMENT;

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

const IMAGE_IN_TREE: &str = "arch/x86/boot/bzImage";

pub struct Kernel {
    pub image: PathBuf,
    pub release: String,
    config: Option<PathBuf>,
    /// The directory with modules.order, below which the modules lie.
    pub modules: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
}

impl Kernel {
    /// `path` is a bzImage or a build tree.
    pub fn at(path: &Path) -> Result<Self> {
        Self::find(path).with_context(|| format!("can't boot {}", path.display()))
    }

    fn find(path: &Path) -> Result<Self> {
        let mut image = fs::canonicalize(path)?;
        if image.is_dir() {
            image.push(IMAGE_IN_TREE);
            ensure!(image.exists(), "it has no {IMAGE_IN_TREE}; run `make` there first");
        }
        ensure!(image.is_file(), "it is neither a file nor a build tree");
        let mut start = Vec::new();
        File::open(&image)?.take(1 << 16).read_to_end(&mut start)?;
        let release = release_of(&start)?;

        let beside = image.parent().unwrap_or(&image);
        let tree = image.ancestors().nth(4).filter(|_| image.ends_with(IMAGE_IN_TREE));
        let installed = ["../lib/modules", "../usr/lib/modules", "/lib/modules"];
        let installed = installed.map(|modules| beside.join(modules).join(&release));
        let homes = tree.map_or([&[beside.into()][..], &installed].concat(), |t| vec![t.into()]);
        let configs = homes.iter().flat_map(|home| [home.join("config"), home.join(".config")]);
        let mut configs = [beside.join(format!("config-{release}"))].into_iter().chain(configs);
        Ok(Self {
            config: configs.find(|path| path.is_file()),
            modules: homes.iter().find(|home| home.join("modules.order").exists()).cloned(),
            vmlinux: tree.map(|tree| tree.join("vmlinux")).filter(|path| path.is_file()),
            image,
            release,
        })
    }

    /// Fails if the kernel is known not to work. Without a config file, only booting tells.
    pub fn check(&self, has_several_cpus: bool) -> Result<()> {
        let Some(path) = &self.config else { return Ok(()) };
        let text = fs::read(path).with_context(|| format!("can't read {}", path.display()))?;
        let text = String::from_utf8_lossy(&text);
        let missing = config::missing(&text, self.modules.is_some(), has_several_cpus);
        ensure!(
            missing.is_empty(),
            "{} lacks {}\nIn the kernel's tree, add what the guest needs and build again:\n  \
             ptslice vm config > kernel/configs/ptslice.config && make ptslice.config && make",
            path.display(),
            missing.join(" ")
        );
        Ok(())
    }

    pub fn has_config(&self) -> bool {
        self.config.is_some()
    }

    /// True if the tree's vmlinux was linked again after the image was made from it.
    pub fn is_stale(&self) -> bool {
        let built = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        self.vmlinux.as_deref().is_some_and(|vmlinux| built(vmlinux) > built(&self.image))
    }
}

/// Reads the x86 boot protocol's header.
fn release_of(image: &[u8]) -> Result<String> {
    const SETUP: usize = 0x200;
    if image.starts_with(b"\x7fELF") {
        bail!("it is an ELF file; give the build tree, or its {IMAGE_IN_TREE}");
    }
    let version = match image.get(SETUP + 2..SETUP + 16) {
        Some(&[b'H', b'd', b'r', b'S', .., low, high]) => {
            image.get(SETUP + usize::from(u16::from_le_bytes([low, high]))..)
        }
        _ => None,
    };
    let mut words = version.context("it is not a bzImage")?.split(|byte| b" \0".contains(byte));
    Ok(String::from_utf8_lossy(words.next().unwrap_or_default()).into_owned())
}
