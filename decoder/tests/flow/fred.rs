//! With FRED an event's class shows only in the handler that it reaches, and ERETS closes it.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use crate::encoder::{Encoder, MODE_64, PGD, PSBEND};
use crate::file_of;
use object::{Object, ObjectSymbol};
use ptslice_decoder::{Class, Cut, Options, RawSetup, Trace, Window};
use std::process::Command;

const KERNEL: u64 = 0xffff_ffff_8000_0000;
/// The instructions of fred.s on each way through it.
const OWN: u64 = 4;
const IRQ: u64 = 6;
const FAULT: u64 = 8;

#[test]
fn events_get_their_handlers_class() {
    let directory = tempfile::tempdir().unwrap();
    let elf = directory.path().join("vmlinux");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flow/fred.s");
    let flags = ["-nostdlib", "-static", "-Wl,-e,0", source, "-o"];
    assert!(Command::new("cc").args(flags).arg(&elf).status().unwrap().success());
    let bytes = std::fs::read(&elf).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let at = |name| KERNEL + file.symbol_by_name(name).unwrap().address();
    let (body, entry) = (at("__x64_sys_getpid"), at("asm_fred_entrypoint_kernel"));

    let interrupt = |stream: &mut Encoder, from| {
        stream.fup(from).tip(entry).tnt(&[false, true]).tip(from);
    };
    let fault = |stream: &mut Encoder, from, is_interrupted| {
        stream.fup(from).tip(entry).tnt(&[true]);
        if is_interrupted {
            interrupt(stream, at("exc_page_fault") + 1);
        }
        stream.tnt(&[true, true]).tip(from);
    };
    let mut stream = Encoder::default();
    stream.psb().raw(MODE_64).raw(PSBEND);
    let mut call = |events: &dyn Fn(&mut Encoder)| {
        events(stream.enable(at("asm_fred_entrypoint_user")));
        stream.tnt(&[true, true]).raw(PGD);
    };
    call(&|_| {});
    call(&|stream| interrupt(stream, body + 1));
    call(&|stream| fault(stream, body + 2, false));
    call(&|stream| fault(stream, body + 1, true));
    call(&|stream| {
        interrupt(stream, body + 3);
        fault(stream, body + 3, false);
        interrupt(stream, body + 3);
    });

    let (packets, mut setup) = (file_of(&stream.bytes), RawSetup::default());
    setup.elf.push((elf, KERNEL));
    let (mut options, mut windows) = (Options::default(), Vec::<Window>::new());
    options.cut = Cut::Syscalls(Vec::new());
    Trace::open_raw(packets.path(), &setup).unwrap().decode(&options, &mut windows).unwrap();
    let classes = |window: &Window| {
        [Class::Own, Class::Irq, Class::Fault].map(|class| window.instructions.of(class).unwrap())
    };
    assert_eq!(
        windows.iter().map(classes).collect::<Vec<_>>(),
        [[OWN, 0, 0], [OWN, IRQ, 0], [OWN, 0, FAULT], [OWN, IRQ, FAULT], [OWN, 2 * IRQ, FAULT]]
    );
    assert!(windows.iter().all(|w| w.is_complete() && w.path == windows[0].path), "{windows:#?}");
}
