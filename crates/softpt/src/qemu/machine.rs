//! The emulated machine, as QEMU's plugin interface shows it.
#![allow(unsafe_code)]

use super::abi::{self, AccessInfo, Array, Handle};
use super::clock::Clock;
use crate::machine::{Machine, Register};
use crate::values::{Access, Direction};
use std::ffi::CStr;

pub struct Qemu {
    index: u32,
    pub clock: Clock,
    registers: [Handle; Register::NAMES.len()],
    scratch: *mut Array<u8>,
    last_access: AccessInfo,
}

impl Qemu {
    /// # Safety
    /// Call this, and later the methods, only in callbacks of CPU `index` that may write registers.
    pub unsafe fn new(index: u32, clock: Clock) -> Self {
        // SAFETY: in a CPU's callback QEMU returns an array of `len` descriptors, which we never free.
        let known: Vec<_> = unsafe {
            let array = abi::qemu_plugin_get_registers();
            let size = abi::g_array_get_element_size(array) as usize;
            (0..(*array).len as usize).map(|index| &*(*array).data.byte_add(index * size)).collect()
        };
        let registers = Register::NAMES.map(|name| {
            // SAFETY: a descriptor's name is a C string that lives as long as QEMU.
            let found =
                known.iter().find(|r| unsafe { CStr::from_ptr(r.name) }.to_str() == Ok(name));
            found.expect("an x86-64 CPU has this register").handle
        });
        // SAFETY: it has no preconditions.
        let scratch = unsafe { abi::g_byte_array_new() };
        Self { index, clock, registers, scratch, last_access: 0 }
    }

    /// # Safety
    /// Call this only in the callback that was given `info`.
    #[inline]
    pub unsafe fn describe_access(&mut self, info: AccessInfo, address: u64) -> Access {
        self.last_access = info;
        // SAFETY: the caller vouches for `info`, and only the bytes that QEMU has set are read.
        unsafe {
            let size = 1 << abi::qemu_plugin_mem_size_shift(info);
            let words = abi::qemu_plugin_mem_get_value(info).words;
            let bytes = words.as_ptr();
            let value = match size {
                1 => bytes.cast::<u8>().read().into(),
                2 => bytes.cast::<u16>().read().into(),
                4 => bytes.cast::<u32>().read().into(),
                8 => bytes.cast::<u64>().read().into(),
                _ => bytes.cast::<u128>().read_unaligned(),
            };
            let is_store = abi::qemu_plugin_mem_is_store(info);
            let direction = if is_store { Direction::Store } else { Direction::Load };
            Access { direction, address, size, value }
        }
    }

    /// The name of the device that the access just described went to, and the physical address.
    pub fn device_accessed(&mut self, address: u64) -> Option<(&'static str, u64)> {
        // SAFETY: QEMU looks the page up in its TLB, and never frees a device's name.
        unsafe {
            let place = abi::qemu_plugin_get_hwaddr(self.last_access, address);
            if place.is_null() || !abi::qemu_plugin_hwaddr_is_io(place) {
                return None;
            }
            let name = CStr::from_ptr(abi::qemu_plugin_hwaddr_device_name(place)).to_str().ok()?;
            Some((name, abi::qemu_plugin_hwaddr_phys_addr(place)))
        }
    }

    /// Lets `fill` append to the empty scratch array, and takes its first 8 bytes.
    fn read(&mut self, fill: impl FnOnce(*mut Array<u8>) -> bool) -> Option<u64> {
        // SAFETY: the array is ours alone, and GLib keeps its capacity apart from its length.
        unsafe { (*self.scratch).len = 0 };
        fill(self.scratch).then(|| {
            // SAFETY: QEMU has put `len` bytes there.
            let bytes = unsafe {
                std::slice::from_raw_parts((*self.scratch).data, (*self.scratch).len as usize)
            };
            let short = || bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            bytes.first_chunk().map_or_else(short, |word| u64::from_le_bytes(*word))
        })
    }
}

/// For functions that only read the array.
fn borrowed(bytes: &[u8]) -> Array<u8> {
    Array { data: bytes.as_ptr().cast_mut(), len: bytes.len() as u32 }
}

impl Machine for Qemu {
    fn numbered_register(&mut self, number: usize) -> u64 {
        let handle = self.registers[number];
        // SAFETY: the handle is QEMU's and the array GLib's; see also `new`.
        let value = self.read(|array| unsafe { abi::qemu_plugin_read_register(handle, array) } > 0);
        value.expect("this callback may read registers")
    }

    fn set_register(&mut self, register: Register, value: u64) {
        let (handle, bytes) = (self.registers[register as usize], value.to_le_bytes());
        // SAFETY: QEMU reads at most 8 bytes for any of our registers.
        let written = unsafe { abi::qemu_plugin_write_register(handle, &mut borrowed(&bytes)) };
        assert!(written > 0, "this callback may write registers");
    }

    fn read_physical(&mut self, address: u64, size: usize) -> Option<u64> {
        // SAFETY: QEMU checks the address and grows the array.
        self.read(|array| unsafe { abi::qemu_plugin_read_memory_hwaddr(address, array, size) } == 0)
    }

    fn read_virtual(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        // SAFETY: QEMU checks the address, and on success has grown the array to `length` bytes.
        unsafe {
            if !abi::qemu_plugin_read_memory_vaddr(address, self.scratch, length) {
                return None;
            }
            Some(std::slice::from_raw_parts((*self.scratch).data, length))
        }
    }

    fn read_near_access(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        // SAFETY: QEMU looks the page up in its TLB, and on success has grown the array to `length` bytes.
        unsafe {
            let place = abi::qemu_plugin_get_hwaddr(self.last_access, address);
            if place.is_null() || abi::qemu_plugin_hwaddr_is_io(place) {
                return None;
            }
            let physical = abi::qemu_plugin_hwaddr_phys_addr(place);
            if abi::qemu_plugin_read_memory_hwaddr(physical, self.scratch, length) != 0 {
                return None;
            }
            Some(std::slice::from_raw_parts((*self.scratch).data, length))
        }
    }

    fn write_physical(&mut self, address: u64, bytes: &[u8]) -> bool {
        // SAFETY: QEMU checks the address and only reads the array.
        unsafe { abi::qemu_plugin_write_memory_hwaddr(address, &mut borrowed(bytes)) == 0 }
    }

    fn write_virtual(&mut self, address: u64, bytes: &[u8]) -> bool {
        // SAFETY: QEMU checks the address and only reads the array.
        unsafe { abi::qemu_plugin_write_memory_vaddr(address, &mut borrowed(bytes)) }
    }

    fn tsc(&mut self) -> u64 {
        self.clock.now()
    }

    fn saw_tsc(&mut self, value: u64) {
        self.clock.saw_tsc(value);
    }

    /// A plugin can't interrupt, but it can write an MSI. Linux takes its PMIs as NMIs.
    fn raise_pmi(&mut self) {
        const MSI_ADDRESS: u64 = 0xfee0_0000;
        const DELIVER_AS_NMI: u32 = 0x400;
        self.write_physical(
            MSI_ADDRESS | u64::from(self.index) << 12,
            &DELIVER_AS_NMI.to_le_bytes(),
        );
    }
}
