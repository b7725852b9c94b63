//! Making a steady guest's file and disk requests take no time.
//!
//! The host serves them on other threads, so their interrupts would come at another instruction in each
//! run. Instead the CPU that notifies the device waits here, where the guest's clock stands still.

use crate::machine::Machine;
use crate::prefixes::split_prefixes;
use std::time::{Duration, Instant};

/// QEMU's names for the registers that take a queue's number.
const DOORBELLS: [&str; 2] = ["virtio-pci-notify-virtio-9p", "virtio-pci-notify-virtio-blk"];
/// QEMU puts them into one aligned region of this size, which starts with the common configuration.
const REGION_SIZE: u64 = 0x4000;
/// The fields of that configuration, as the virtio specification has them.
const QUEUE_SELECT: u64 = 0x16;
const QUEUE_DRIVER: u64 = 0x28;
const QUEUE_DEVICE: u64 = 0x30;
/// Where each of the two rings counts its entries.
const RING_INDEX: u64 = 2;
/// A QEMU that is told to stop serves nothing more.
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether it is a move of 16 bits to memory.
pub fn may_notify(instruction: &[u8]) -> bool {
    let (prefixes, opcode) = split_prefixes(instruction);
    prefixes.contains(&0x66) && matches!(opcode, [0x89, ..0xc0, ..])
}

pub fn is_doorbell(device: &str) -> bool {
    DOORBELLS.contains(&device)
}

/// Returns when the device has answered all that is in the queue, and has raised its interrupt.
pub fn await_answers(machine: &mut impl Machine, doorbell: u64, queue: u16) -> Option<()> {
    let common = doorbell & !(REGION_SIZE - 1);
    let selected = machine.read_physical(common + QUEUE_SELECT, 2)? as u16;
    machine.write_physical(common + QUEUE_SELECT, &queue.to_le_bytes());
    let [requests, answers] = [QUEUE_DRIVER, QUEUE_DEVICE].map(|field| {
        let low = machine.read_physical(common + field, 4)?;
        Some((machine.read_physical(common + field + 4, 4)? << 32 | low) + RING_INDEX)
    });
    let (requested, began) = (machine.read_physical(requests?, 2)?, Instant::now());
    while machine.read_physical(answers?, 2)? != requested && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(20));
    }
    // This write takes QEMU's big lock, which the device holds until it has raised the interrupt.
    machine.write_physical(common + QUEUE_SELECT, &selected.to_le_bytes());
    Some(())
}
