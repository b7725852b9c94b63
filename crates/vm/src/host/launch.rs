//! QEMU's command line, and the directory of files that it names.
//!
//! QEMU runs in that directory and finds the user's files through links, so no path needs quoting and
//! equal machines have equal command lines.

use super::{boot_modules, initramfs, tsc};
use crate::cache::{self, Cache, Scratch};
use crate::kernel::{Kernel, image};
use crate::protocol::{Link, boot};
use crate::qemu::{self, PLUGIN_FILE};
use crate::settings::Settings;
use crate::stamp::Stamp;
use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};
use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

/// A panic or an oops resets the machine, which stops it.
/// The watchdogs and timer checks would misjudge an emulator's pace. DAMON would sample pages all the time.
const KERNEL_PARAMETERS: &str = "loglevel=5 panic=-1 oops=panic nowatchdog tsc=reliable no_timer_check cryptomgr.notests \
    damon_stat.enabled=0";

/// An instruction takes a nanosecond, which is one tick of the TSC.
const STEADY_TSC_KHZ: u64 = 1_000_000;
/// An idle guest skips to its next timer. Without ioeventfd, the CPU's own thread serves the port.
const STEADY_HARDWARE: &str = "-accel tcg,thread=single -icount shift=0,sleep=off -seed 1 \
    -rtc base=2026-01-01,clock=vm -global virtio-serial-pci.ioeventfd=off";
const STEADY_KERNEL_PARAMETERS: &str = "nokaslr norandmaps randomize_kstack_offset=off";

/// Names in the scratch directory. The guest gets a stash if its directory exists.
pub const SHARE: &str = "share";
pub const STASH: &str = "stash";

pub struct Launch<'a> {
    pub settings: &'a Settings,
    pub kernel: &'a Kernel,
    qemu: PathBuf,
    /// The path to QEMU from the scratch directory.
    linked_qemu: PathBuf,
    pub scratch: Scratch,
    tsc_khz: u64,
    links: Vec<Link>,
    /// A key for those that the boot loads.
    modules: Option<String>,
}

impl<'a> Launch<'a> {
    pub fn new(
        cache: &Cache,
        qemu: PathBuf,
        kernel: &'a Kernel,
        settings: &'a Settings,
        stopwatch: tsc::Stopwatch,
    ) -> Result<Self> {
        let scratch = cache.scratch()?;
        let linked_qemu = qemu::link(&qemu, scratch.path())?;
        qemu::write_plugin(cache, &qemu, scratch.path())?;
        let links = initramfs::links(kernel)?;
        let modules = kernel.modules.as_ref().map(|it| boot_modules::key(cache, it)).transpose()?;
        let tsc_khz = if settings.is_steady { STEADY_TSC_KHZ } else { stopwatch.khz() };
        let launch = Self { settings, kernel, qemu, linked_qemu, scratch, tsc_khz, links, modules };
        fs::create_dir(launch.share())?;
        symlink(&kernel.image, launch.path("kernel"))?;
        if let Some(disk) = &settings.disk {
            let unusable = || format!("can't use {} as a disk", disk.display());
            ensure!(!File::open(disk).with_context(unusable)?.metadata()?.is_dir(), unusable());
            symlink(fs::canonicalize(disk)?, launch.path("disk"))?;
        }
        if let Some(log) = &settings.execution_log {
            fs::create_dir_all(log).with_context(|| format!("can't create {}", log.display()))?;
            symlink(fs::canonicalize(log)?, launch.path("log"))?;
        }
        Ok(launch)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The only directory that the guest can write to.
    pub fn share(&self) -> PathBuf {
        self.path(SHARE)
    }

    pub fn memory_bytes(&self) -> u64 {
        u64::from(self.settings.memory_mib) << 20
    }

    /// What `command` needs in order to map the guest's memory from a file, with these options.
    pub fn memory_arguments(&self, options: &str) -> Vec<String> {
        let object = format!("memory-backend-file,id=ram,size={},{options}", self.memory_bytes());
        ["-M", "memory-backend=ram", "-object", &object].map(String::from).into()
    }

    /// The name of the saved boot. It changes with everything that a boot depends on.
    pub fn key(&self) -> String {
        let files = [&self.qemu, &self.kernel.image].map(|path| Stamp::of(path));
        // Until the disk is mounted, the kernel remembers only its size.
        let disk =
            File::open(self.path("disk")).and_then(|mut disk| disk.seek(SeekFrom::End(0))).ok();
        let stamps = (files, &self.modules, disk);
        // Of the unit's settings, the kernel's probe sees only this one.
        let timing = self.settings.softpt.iter().rfind(|setting| setting.starts_with("timing"));
        let code = (initramfs::program_stamps(), &self.links);
        let rate = (self.tsc_khz + 500) / 1000;
        cache::key((self.hardware(), self.kernel_parameters(), stamps, timing, code, rate))
    }

    /// The machine, with character devices named console and port yet to be added.
    pub fn command(&self) -> Command {
        let mut plugin = vec![format!("./{PLUGIN_FILE}"), format!("mhz={}", self.tsc_khz / 1000)];
        if self.settings.execution_log.is_some() {
            plugin.push("log=log".into());
        }
        if self.path(STASH).exists() {
            plugin.push(format!("stash={STASH}"));
        }
        if let Some(limit) = self.settings.values_limit {
            plugin.push(format!("values={limit}"));
        }
        if self.settings.is_steady {
            plugin.push("steady=1".into());
        } else if self.settings.cpus > 1 {
            plugin.push("parallel=1".into());
        }
        plugin.extend(self.settings.softpt.iter().cloned());
        let mut command = Command::new(&self.linked_qemu);
        command.current_dir(self.scratch.path()).env("TMPDIR", self.scratch.path());
        // Debian's QEMU is started through its ld.so, and `ps` would show that name.
        command.args(["-name", "ptslice,process=qemu-ptslice"]);
        command.args(self.hardware()).args(["-plugin", &plugin.join(",")]);
        command
    }

    /// What `command` needs in order to boot rather than resume.
    pub fn boot_arguments(&self) -> Result<Vec<String>> {
        initramfs::write(&self.path("initramfs"), self.kernel, self.settings, &self.links)?;
        let parameters = format!("tsc_early_khz={} {}", self.tsc_khz, self.kernel_parameters());
        let mut image = "kernel";
        // Unpacking itself takes the kernel two seconds, but KASLR needs that step.
        if parameters.split(' ').any(|parameter| parameter == "nokaslr")
            && let Some(unpacked) =
                image::unpacked(&self.kernel.image).filter(|elf| has_pvh_entry(elf))
        {
            image = "unpacked";
            fs::write(self.path(image), unpacked)?;
        }
        let words = ["-kernel", image, "-initrd", "initramfs", "-append", &parameters];
        Ok(words.map(String::from).into())
    }

    /// The first process talks on the last console that is named, so ours comes after the user's.
    fn kernel_parameters(&self) -> String {
        let steady = if self.settings.is_steady { STEADY_KERNEL_PARAMETERS } else { "" };
        // The kernel puts a parameter that it doesn't know into the first process's environment.
        let init = format!("rdinit={} LD_LIBRARY_PATH={}", boot::INIT, boot::LIBRARIES);
        format!(
            "{KERNEL_PARAMETERS} {init} {steady} {} console=ttyS0",
            self.settings.kernel_parameters.join(" ")
        )
    }

    fn hardware(&self) -> Vec<String> {
        let (cpus, memory) = (self.settings.cpus, self.settings.memory_mib);
        let share = "-virtfs local,security_model=none";
        let pace =
            if self.settings.is_steady { STEADY_HARDWARE } else { "-accel tcg,thread=multi" };
        let mut line = format!(
            "-M q35,sata=off,smbus=off,smm=off,i8042=off,vmport=off {pace} \
             -smp {cpus} -m {memory} -nodefaults -no-user-config -nic none -display none -no-reboot \
             -serial chardev:console -device virtio-serial-pci,max_ports=2 \
             -device virtserialport,chardev=port,nr=1 \
             {share},mount_tag=host,path=/,readonly=on,multidevs=remap \
             {share},mount_tag=session,path={SHARE}"
        );
        if self.settings.disk.is_some() {
            line += " -drive file=disk,format=raw,if=virtio,snapshot=on";
        }
        // Leaves 0x14 and 0x15 must exist for the plugin to fill them in.
        let cpu = format!("{},check=off,min-level=0x16", self.settings.cpu_model);
        line.split(' ').chain(["-cpu", &cpu]).map(String::from).collect()
    }
}

/// Whether the kernel has CONFIG_PVH, with which QEMU can start it as an ELF file.
fn has_pvh_entry(elf: &[u8]) -> bool {
    /// The end of a note's header: its type, XEN_ELFNOTE_PHYS32_ENTRY, and its name.
    const NOTE: &[u8] = b"\x12\0\0\0Xen\0";
    let file = object::File::parse(elf).ok();
    let notes = file.and_then(|file| file.section_by_name(".notes")?.data().ok());
    notes.is_some_and(|notes| memchr::memmem::find(notes, NOTE).is_some())
}
