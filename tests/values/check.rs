//! Judging a replay by what x86 says each instruction does, and by a memory of the test's own.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use ptslice_analysis::Recording;
use ptslice_analysis::values::{
    Access, AccessKind, Event, Executed, Missing, Registers, Replay, Values,
};
use ptslice_decoder::{Class, Entry, Step, Verdict, Window};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::path::Path;

/// What one window's replay had.
#[derive(Debug, Default, PartialEq)]
pub struct Replayed {
    pub addresses: Vec<u64>,
    pub cpus: BTreeSet<u32>,
    /// Those in the call's own work.
    pub foreign_loads: Vec<u64>,
    pub unfinished: Vec<Instruction>,
    pub error: Option<Missing>,
}

/// Gives each window with a replay that has yet to start.
pub fn for_each_window(path: &Path, mut each: impl FnMut(Window, Replay<'_>)) {
    let recording = Recording::open(path).unwrap();
    let values = Values::of(&recording.trace).unwrap().expect("it has values");
    let ids: Vec<_> = (1..=recording.scan(|_| Verdict::Skip).unwrap().totals.windows).collect();
    let replay = |window, steps| {
        let replay = values.replay(&window, &steps);
        each(window, replay);
        Ok(())
    };
    recording.replay(&ids, replay).unwrap();
}

/// Checks every window as far as it replays.
pub fn check_all(path: &Path) -> Vec<(Window, Replayed)> {
    let mut all = Vec::new();
    for_each_window(path, |window, replay| {
        let replayed = check(&window, replay);
        all.push((window, replayed));
    });
    all
}

/// As `check_all`, and each window must replay to its end.
pub fn check_whole(path: &Path) -> Vec<(Window, Replayed)> {
    let all = check_all(path);
    for (window, replayed) in &all {
        assert_eq!(replayed.error, None, "{window:?}");
        if window.is_complete() {
            assert_eq!(replayed.addresses.len() as u64, window.instructions.total, "{window:?}");
        }
    }
    all
}

fn check(window: &Window, mut replay: Replay<'_>) -> Replayed {
    let (mut replayed, mut factory) = (Replayed::default(), InstructionInfoFactory::new());
    let mut memory = FxHashMap::default();
    let (mut last_registers, mut own_result) = (None::<Registers>, None);
    let (mut is_interrupted, mut is_system_call) = (false, false);
    loop {
        let event = match replay.advance() {
            Ok(Some(event)) => event,
            Ok(None) => break,
            Err(error) => return Replayed { error: Some(error), ..replayed },
        };
        let executed = replay.current();
        if !matches!(event, Event::Step(_)) && std::mem::take(&mut is_interrupted) {
            take_frame(&replay, &mut memory);
        }
        match event {
            Event::Step(Step::Pause | Step::Gap(_)) => last_registers = None,
            Event::Step(Step::Enter { entry: Entry::Interrupt, .. }) => {
                (last_registers, is_interrupted) = (None, true);
            }
            Event::Step(Step::Enter { function, .. }) => {
                is_system_call |= function.name == "x64_sys_call";
            }
            Event::Step(_) => {}
            Event::Unfinished => {
                check_memory(&replay, &mut memory);
                replayed.unfinished.push(executed.instruction);
            }
            Event::Instruction => {
                assert_eq!(executed.index, replayed.addresses.len() as u64);
                assert!(last_registers.is_none_or(|last| last == executed.before), "{executed:x?}");
                last_registers = Some(executed.after);
                check_operands(executed, &mut factory);
                check_result(executed);
                check_memory(&replay, &mut memory);
                replayed.add(executed);
                if executed.class == Class::Own {
                    own_result = Some(executed.after.general[0] as i64);
                }
            }
        }
    }
    if window.is_complete() && is_system_call {
        assert_eq!(own_result, window.ret, "{window:?}");
    }
    replayed
}

impl Replayed {
    fn add(&mut self, executed: &Executed) {
        self.addresses.push(executed.instruction.ip());
        self.cpus.insert(executed.cpu);
        if executed.class == Class::Own {
            let foreign = executed.accesses.iter().filter(|access| access.is_foreign);
            self.foreign_loads.extend(foreign.map(|access| access.address));
        }
    }
}

/// The CPU has pushed five words, and maybe an error code. The second is a code segment.
fn take_frame(replay: &Replay<'_>, known: &mut FxHashMap<u64, u8>) {
    let start = replay.current().before.general[Register::RSP.number()];
    let end = (start | 8) + 40;
    assert!(matches!(replay.memory().number(end - 32, 8), Some(0x10 | 0x33)));
    known.extend((start..end).zip(replay.memory().bytes(start, 48)));
}

/// Each access lies where the registers before it point, and no other register changes than iced says.
fn check_operands(executed: &Executed, factory: &mut InstructionInfoFactory) {
    use Mnemonic::*;
    let Executed { instruction, before, after, accesses, .. } = executed;
    let info = factory.info(instruction);
    let mut expected = *before;
    for used in info.used_registers() {
        let register = used.register().full_register();
        if register.is_gpr() && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
            expected.general[register.number()] = after.general[register.number()];
        }
    }
    assert_eq!(expected.general, after.general, "{executed:x?}");

    let is_simple = |used: &&iced_x86::UsedMemory| used.memory_size().size() <= 8;
    let has_wider_reach = matches!(instruction.mnemonic(), Bt | Bts | Btr | Btc | Iretq | Verw)
        || instruction.op0_register().is_segment_register()
        || instruction.is_privileged();
    if has_wider_reach || !info.used_memory().iter().all(|used| is_simple(&used)) {
        return;
    }
    let count = before.general[Register::RCX.number()];
    for used in info.used_memory() {
        let address = used.try_virtual_address(0, |register, _, _| before.get(register)).unwrap();
        let size = instruction.memory_size().size() as u64;
        let is_there = |&Access { address: start, size: length, .. }| {
            if instruction.has_rep_prefix() && instruction.is_string_instruction() {
                (start..start + length).contains(&address) && length == count * size
            } else {
                start == address
            }
        };
        let may_be_skipped = instruction.is_string_instruction() && count == 0
            || used.memory_size().size() == 0 && !instruction.is_string_instruction();
        assert!(may_be_skipped || accesses.iter().any(is_there), "{executed:x?}");
    }
}

/// Works out again what the commonest instructions, and all locked ones, leave in their first operand.
fn check_result(executed: &Executed) {
    use Mnemonic::*;
    let Executed { instruction, before, after, accesses, .. } = executed;
    let accessed =
        |kind| accesses.iter().find(|access| access.kind == kind).map(|access| access.value);
    let operand = |index, registers: &Registers, kind| match instruction.op_kind(index) {
        _ if index >= instruction.op_count() => None,
        OpKind::Register if instruction.op_register(index).is_gpr() => {
            registers.get(instruction.op_register(index))
        }
        OpKind::Memory => accessed(kind),
        _ => instruction.try_immediate(index).ok(),
    };
    let bits = 8 * match instruction.op0_kind() {
        OpKind::Memory => instruction.memory_size().size(),
        _ => instruction.op0_register().size(),
    };
    if !(8..=64).contains(&bits) {
        return;
    }
    let mask = u64::MAX >> (64 - bits);
    let [old, source] = [0, 1].map(|index| operand(index, before, AccessKind::Load));
    let expected = match (instruction.mnemonic(), old, source) {
        (Mov | Movzx | Xchg, _, Some(source)) => source,
        (Lea, ..) => {
            instruction.virtual_address(1, 0, |register, _, _| before.get(register)).unwrap()
        }
        (Add | Xadd, Some(old), Some(source)) => old.wrapping_add(source),
        (Sub, Some(old), Some(source)) => old.wrapping_sub(source),
        (And, Some(old), Some(source)) => old & source,
        (Or, Some(old), Some(source)) => old | source,
        (Xor, Some(old), Some(source)) => old ^ source,
        (Inc, Some(old), _) => old.wrapping_add(1),
        (Dec, Some(old), _) => old.wrapping_sub(1),
        (Bts, Some(old), Some(bit)) => old | 1 << (bit % bits as u64),
        (Btr, Some(old), Some(bit)) => old & !(1 << (bit % bits as u64)),
        (Cmpxchg, Some(old), Some(source)) if old == before.general[0] & mask => source,
        (Cmpxchg, Some(old), _) => old,
        _ => return,
    };
    if let Some(result) = operand(0, after, AccessKind::Store) {
        assert_eq!(result, expected & mask, "{executed:x?}");
    }
}

/// A load agrees with the last access, or it is marked. And the replay's memory has what was stored.
fn check_memory(replay: &Replay<'_>, known: &mut FxHashMap<u64, u8>) {
    let executed = replay.current();
    for access in &executed.accesses {
        let mut bytes = replay.memory().bytes(access.address, access.size as usize);
        assert_eq!(bytes.len() as u64, access.size, "{executed:x?}");
        let start = &access.value.to_le_bytes()[..bytes.len().min(8)];
        assert!(
            Some(access) != executed.accesses.last() || bytes.starts_with(start),
            "{executed:x?}"
        );
        bytes[..start.len()].copy_from_slice(start);
        let mut differs = false;
        for (address, byte) in (access.address..).zip(bytes) {
            differs |= known.insert(address, byte).is_some_and(|earlier| earlier != byte);
        }
        let is_plain_load = access.kind == AccessKind::Load && access.size <= 8;
        assert!(!is_plain_load || differs == access.is_foreign, "{executed:x?}");
    }
}
