//! The kernel to boot, with whatever lies around it: its configuration, its modules, its vmlinux.

mod config;
pub mod image;
pub mod installed;
pub mod modules;

pub use config::CONFIG_FRAGMENT;

use anyhow::{Context, Result, ensure};
use config::Config;
use std::fs;
use std::path::{Path, PathBuf};

const IMAGE_IN_TREE: &str = "arch/x86/boot/bzImage";

pub struct Kernel {
    pub image: PathBuf,
    pub release: String,
    config: Option<Config>,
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
        let tree = if image.ends_with(IMAGE_IN_TREE) { image.ancestors().nth(4) } else { None };
        // The directories that may hold its configuration and its modules.
        let mut homes = vec![tree.unwrap_or(beside).to_owned()];
        if tree.is_none() {
            let installed = ["../lib/modules", "../usr/lib/modules", "/lib/modules"];
            homes.extend(installed.map(|modules| beside.join(modules).join(&release)));
        }
        let mut configs = vec![beside.join(format!("config-{release}"))];
        configs.extend(homes.iter().flat_map(|home| [home.join("config"), home.join(".config")]));
        let embedded =
            || Some(Config { text: image::embedded_config(&image)?, path: image.clone() });
        // Debian's modules package, unpacked alone, has no list of its modules.
        let has_modules = |home: &PathBuf| {
            home.join("modules.order").exists()
                || home.ends_with(&release) && home.join("kernel").is_dir()
        };
        let places = match tree {
            Some(tree) => vec![tree.join("vmlinux")],
            None => vec![beside.join(format!("vmlinux-{release}")), beside.join("vmlinux")],
        };
        Ok(Self {
            config: configs.into_iter().find_map(Config::read).or_else(embedded),
            modules: homes.into_iter().find(has_modules),
            vmlinux: places.into_iter().find(|path| path.is_file()),
            image,
            release,
        })
    }

    /// Fails if the kernel is known not to work. Without a config file, only booting tells.
    pub fn check(&self, cpus: u8) -> Result<()> {
        let Some(config) = &self.config else { return Ok(()) };
        let missing = config.missing(self.modules.as_deref(), cpus);
        ensure!(
            missing.is_empty(),
            "{} lacks {}\nIn the kernel's tree, add what the guest needs and build again:\n  \
             ptslice vm config > kernel/configs/ptslice.config && make ptslice.config && make",
            config.path.display(),
            missing.join(" ")
        );
        Ok(())
    }

    /// Whether this is `other`'s image, copied to a place where it has no modules.
    pub fn is_lone_copy_of(&self, other: &Self) -> bool {
        self.modules.is_none()
            && self.release == other.release
            && fs::read(&self.image).ok() == fs::read(&other.image).ok()
    }

    pub fn has_config(&self) -> bool {
        self.config.is_some()
    }

    /// True if the tree's vmlinux was linked again after the image was made from it.
    pub fn is_stale(&self) -> bool {
        let built = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        self.image.ends_with(IMAGE_IN_TREE)
            && self.vmlinux.as_deref().is_some_and(|vmlinux| built(vmlinux) > built(&self.image))
    }
}
