//! Mounting the image that `--disk` names.

use super::modprobe;
use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

const DEVICE: &str = "/dev/vda";
const PLACE: &str = "/mnt/disk";

/// The bytes by which a file system is known.
struct Signature {
    file_system: &'static str,
    offset: usize,
    magic: &'static [u8],
}

const SIGNATURES: [Signature; 9] = [
    Signature { file_system: "xfs", offset: 0, magic: b"XFSB" },
    Signature { file_system: "squashfs", offset: 0, magic: b"hsqs" },
    Signature { file_system: "btrfs", offset: 0x10040, magic: b"_BHRfS_M" },
    Signature { file_system: "f2fs", offset: 0x400, magic: b"\x10\x20\xf5\xf2" },
    Signature { file_system: "erofs", offset: 0x400, magic: b"\xe2\xe1\xf5\xe0" },
    Signature { file_system: "ext4", offset: 0x438, magic: b"\x53\xef" },
    Signature { file_system: "exfat", offset: 3, magic: b"EXFAT" },
    Signature { file_system: "vfat", offset: 0x36, magic: b"FAT1" },
    Signature { file_system: "vfat", offset: 0x52, magic: b"FAT32" },
];

/// Every signature lies within this many bytes of the start.
const SEARCHED: u64 = 0x11000;

pub fn mount_image() -> Result<()> {
    if !Path::new(DEVICE).exists() {
        modprobe::load("virtio_blk", "").context("--disk needs CONFIG_VIRTIO_BLK")?;
    }
    let mut start = Vec::new();
    File::open(DEVICE)?.take(SEARCHED).read_to_end(&mut start)?;
    let is_present = |signature: &&Signature| {
        start.get(signature.offset..).is_some_and(|rest| rest.starts_with(signature.magic))
    };
    let Some(Signature { file_system, .. }) = SIGNATURES.iter().find(is_present) else {
        bail!("the disk image holds no known file system; make one with, say, `mkfs.ext4 IMAGE`");
    };
    fs::create_dir_all(PLACE)?;
    mount(Some(DEVICE), PLACE, Some(*file_system), MsFlags::empty(), None::<&str>)
        .with_context(|| format!("can't mount the disk image as {file_system}"))
}
