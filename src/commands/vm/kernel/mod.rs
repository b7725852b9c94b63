//! The kernel to boot, with whatever lies around it: its configuration, its modules, its vmlinux.

mod config;
mod image;
pub mod modules;

pub use config::FRAGMENT;

use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};

const IMAGE_IN_TREE: &str = "arch/x86/boot/bzImage";

pub struct Kernel {
    pub image: PathBuf,
    pub release: String,
    /// Where the configuration was found, and its text.
    config: Option<(PathBuf, String)>,
    /// The directory below which the modules lie.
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
        let release = image::release(&image)?;

        let beside = image.parent().unwrap_or(&image);
        let tree = image.ancestors().nth(4).filter(|_| image.ends_with(IMAGE_IN_TREE));
        let installed = ["../lib/modules", "../usr/lib/modules", "/lib/modules"];
        let installed = installed.map(|modules| beside.join(modules).join(&release));
        let homes = tree.map_or([&[beside.into()][..], &installed].concat(), |t| vec![t.into()]);
        let configs = homes.iter().flat_map(|home| [home.join("config"), home.join(".config")]);
        let configs = [beside.join(format!("config-{release}"))].into_iter().chain(configs);
        let mut configs = configs.filter_map(|path| Some((fs::read_to_string(&path).ok()?, path)));
        let config = configs.find(|(text, _)| text.contains("\nCONFIG_"));
        let config = config.or_else(|| Some((image::embedded_config(&image)?, image.clone())));
        // Debian's modules package, unpacked alone, has no list of its modules.
        let has_modules = |home: &&PathBuf| {
            home.join("modules.order").exists()
                || home.ends_with(&release) && home.join("kernel").is_dir()
        };
        Ok(Self {
            config: config.map(|(text, path)| (path, text)),
            modules: homes.iter().find(has_modules).cloned(),
            vmlinux: tree.map(|tree| tree.join("vmlinux")).filter(|path| path.is_file()),
            image,
            release,
        })
    }

    /// Fails if the kernel is known not to work. Without a config file, only booting tells.
    pub fn check(&self, has_several_cpus: bool) -> Result<()> {
        let Some((path, text)) = &self.config else { return Ok(()) };
        let missing = config::missing(text, self.modules.is_some(), has_several_cpus);
        ensure!(
            missing.is_empty(),
            "{} lacks {}\nIn the kernel's tree, add what the guest needs and build again:\n  \
             ptslice vm config > kernel/configs/ptslice.config && make ptslice.config && make",
            path.display(),
            missing.join(" ")
        );
        Ok(())
    }

    /// A lone copy of `other`'s image has the same modules and configuration.
    pub fn or_same_as(self, other: Self) -> Self {
        let is_copy = self.modules.is_none()
            && self.release == other.release
            && fs::read(&self.image).ok() == fs::read(&other.image).ok();
        if is_copy { other } else { self }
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
