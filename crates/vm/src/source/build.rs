//! Which of Debian's builds a kernel is, and the packages that belong to it.

use crate::kernel::image;
use anyhow::{Context, Result};
use object::{Object, ReadRef};
use std::path::Path;

pub struct Build {
    /// As `uname -r` prints it.
    pub release: String,
    /// Of its packages.
    pub version: String,
    /// The build id, in hex.
    pub id: String,
}

impl Build {
    /// `path` is a bzImage.
    pub fn of(path: &Path) -> Result<Self> {
        let banner = image::version(path)?;
        let version = package_version(&banner).with_context(|| {
            format!(
                "{} is no kernel of Debian's. Install its distribution's debug package, which the \
                 views find by build id, or take Debian's with `ptslice vm setup --update --source`.",
                path.display()
            )
        })?;
        let id = image::unpacked(path).and_then(|kernel| build_id(&*kernel));
        Ok(Self {
            release: image::release(path)?,
            version: version.into(),
            id: id.with_context(|| format!("can't read the build id of {}", path.display()))?,
        })
    }

    pub fn packages(&self) -> [String; 3] {
        [self.debug_package(), self.source_package(), self.headers_package()]
    }

    pub fn debug_package(&self) -> String {
        format!("linux-image-{}-dbg", self.release)
    }

    pub fn source_package(&self) -> String {
        let series: Vec<_> = self.release.split(|c: char| !c.is_ascii_digit()).take(2).collect();
        format!("linux-source-{}", series.join("."))
    }

    /// It has the headers that the build generated, such as the table of system calls.
    pub fn headers_package(&self) -> String {
        format!("linux-headers-{}", self.release)
    }
}

/// An ELF file's, in hex.
pub fn build_id<'a>(bytes: impl ReadRef<'a>) -> Option<String> {
    let id = object::File::parse(bytes).ok()?.build_id().ok()??;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Debian ends `uname -v` with "Debian VERSION (DATE)".
fn package_version(banner: &str) -> Option<&str> {
    banner.rsplit_once(" Debian ")?.1.split(' ').next()
}
