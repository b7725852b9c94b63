//! The plugin's life: its installation, each new CPU, and QEMU's exit.
//!
//! `translation` puts the `callbacks` into the guest's code, and `state` has what they share.
#![allow(unsafe_code)]

mod abi;
mod callbacks;
mod clock;
mod machine;
mod older;
mod state;
mod translation;

use crate::cpu::Cpu;
use crate::pt::Log;
use crate::stash::Stash;
use crate::values::{LogFile, Logger};
use callbacks::on_discontinuity;
use clock::Clock;
use machine::Qemu;
use state::{CODE_LOG, SCOREBOARD, SETTINGS, Settings, Slot, settings, slot};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use translation::on_translation;

#[cfg_attr(plugin, unsafe(export_name = "qemu_plugin_version"))]
static VERSION: c_int = crate::API_VERSION;

static CPU_COUNT: AtomicU32 = AtomicU32::new(0);

#[cfg_attr(plugin, unsafe(export_name = "qemu_plugin_install"))]
unsafe extern "C" fn install(
    id: u64,
    info: *const abi::Info,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: QEMU passes `count` C strings.
    let arguments =
        (0..count as usize).map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) });
    match parse(arguments) {
        Ok(settings) => SETTINGS.get_or_init(|| Settings { set_pc: older::set_pc(), ..settings }),
        Err(message) => {
            eprintln!("softpt: {message}");
            return -1;
        }
    };
    // SAFETY: the id is ours, and each callback has the signature that QEMU calls it with.
    unsafe {
        SCOREBOARD.store(abi::qemu_plugin_scoreboard_new(size_of::<Slot>()), Relaxed);
        if (*info).version < crate::API_VERSION {
            older::register_callbacks(id);
            return 0;
        }
        abi::qemu_plugin_register_vcpu_init_cb(id, on_new_cpu, null_mut());
        abi::qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, null_mut());
        let kinds = abi::INTERRUPT | abi::EXCEPTION;
        abi::qemu_plugin_register_vcpu_discon_cb(id, kinds, on_discontinuity, null_mut());
        abi::qemu_plugin_register_atexit_cb(id, on_exit, null_mut());
    }
    0
}

fn parse<'a>(arguments: impl Iterator<Item = &'a CStr>) -> Result<Settings, String> {
    use std::os::unix::ffi::OsStrExt;
    let mut settings = Settings::default();
    for argument in arguments {
        if let Some(path) = argument.to_bytes().strip_prefix(b"log=") {
            settings.log_directory = Some(std::ffi::OsStr::from_bytes(path).into());
        } else if let Some(path) = argument.to_bytes().strip_prefix(b"stash=") {
            settings.stash = Some(Stash { directory: std::ffi::OsStr::from_bytes(path).into() });
        } else {
            let argument = argument.to_string_lossy();
            let (name, value) = argument.split_once('=').unwrap_or((&argument, ""));
            settings.options.set(name, value)?;
        }
    }
    if let Some(limit) = settings.options.values_limit {
        let file = settings.stash.as_ref().ok_or("values need a stash")?.create_values();
        let file = file.map_err(|error| format!("can't write the values: {error}"))?;
        settings.values = Some(Arc::new(LogFile::new(file, limit)));
    }
    Ok(settings)
}

unsafe extern "C" fn on_new_cpu(index: c_uint, _: *mut c_void) {
    let settings = settings();
    let log = settings.log_directory.as_ref().map_or_else(Log::default, |directory| {
        let path = directory.join(format!("truth.cpu{index}"));
        File::create(&path).map(Log::to).unwrap_or_else(|error| {
            eprintln!("softpt: can't write {}: {error}", path.display());
            Log::default()
        })
    });
    let clock = if settings.options.is_steady { Clock::Instructions } else { Clock::Host };
    // SAFETY: this is that CPU's callback, and only its later callbacks use the machine.
    let (slot, machine) = unsafe { (slot(index), Qemu::new(index, clock)) };
    let mut cpu = Cpu::new(machine, settings.options, log);
    cpu.stash = settings.stash.clone();
    cpu.code_log = CODE_LOG.clone();
    let new_logger = |file| Logger::new(file, index, settings.options.is_parallel);
    cpu.values = settings.values.clone().map(new_logger);
    slot.cpu = Some(Box::new(cpu));
    CPU_COUNT.fetch_max(index + 1, Relaxed);
}

unsafe extern "C" fn on_exit(_: *mut c_void) {
    for index in 0..CPU_COUNT.load(Relaxed) {
        // SAFETY: QEMU has stopped its CPUs before it exits.
        let Some(cpu) = &mut unsafe { slot(index) }.cpu else { continue };
        cpu.shut_down(index);
        if cpu.unexplained_jumps > 0 {
            let times = cpu.unexplained_jumps;
            eprintln!(
                "softpt: lost track of CPU {index} {times} times, so its trace and counts have holes"
            );
        }
    }
    if let Some(file) = &settings().values {
        file.finish();
    }
}
