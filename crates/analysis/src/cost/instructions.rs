//! What the instructions of a block mean for the ledger.

use super::item::Item;
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use ptslice_decoder::{Block, Trace, View, disassembly};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Each process has a view of its own, so a cache that is never emptied would grow with their number.
const MAX_BLOCKS: usize = 1 << 19;
const DS_PREFIX: u8 = 0x3e;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// One more of an item, of this kind.
    Counts(Item, &'static str),
    /// The kernel has taken the lock prefix off this atomic.
    Unlocked,
    DisablesInterrupts,
    EnablesInterrupts,
    RestoresFlags,
    OpensUserAccess,
}

pub struct Notable {
    pub address: u64,
    /// How many instructions of the block have run after it.
    pub done: u8,
    pub effect: Effect,
}

#[derive(Clone)]
pub struct BlockEffects {
    /// Most blocks have none.
    notable: Option<Rc<[Notable]>>,
    /// Whether it stores to anything but the stack.
    pub stores: bool,
}

/// Disassembles each block once.
pub struct EffectCache<'a> {
    trace: &'a Trace,
    known: FxHashMap<BlockKey, BlockEffects>,
    information: InstructionInfoFactory,
}

#[derive(PartialEq, Eq, Hash)]
struct BlockKey {
    view: View,
    address: u64,
    bytes: u16,
}

impl<'a> EffectCache<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, known: FxHashMap::default(), information: InstructionInfoFactory::new() }
    }

    pub fn of(&mut self, block: &Block) -> BlockEffects {
        if self.known.len() == MAX_BLOCKS {
            self.known.clear();
        }
        let &Block { view, address, bytes, .. } = block;
        let disassemble = || {
            let code = self.trace.code(view, address, bytes.into());
            BlockEffects::of(view, address, &code, &mut self.information)
        };
        self.known.entry(BlockKey { view, address, bytes }).or_insert_with(disassemble).clone()
    }
}

impl BlockEffects {
    pub fn notable(&self) -> &[Notable] {
        self.notable.as_deref().unwrap_or_default()
    }

    fn of(view: View, start: u64, code: &[u8], information: &mut InstructionInfoFactory) -> Self {
        let (mut notable, mut stores) = (Vec::new(), false);
        for (instruction, done) in disassembly::instructions(view, start, code).zip(1..=u8::MAX) {
            let address = instruction.ip();
            let bytes = &code[address.wrapping_sub(start) as usize..];
            let effects = effects_of(&instruction, bytes).into_iter();
            notable.extend(effects.map(|effect| Notable { address, done, effect }));
            stores |= information.info(&instruction).used_memory().iter().any(|memory| {
                let only_reads = matches!(
                    memory.access(),
                    OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
                );
                !only_reads && memory.base() != Register::RSP
            });
        }
        Self { notable: (!notable.is_empty()).then(|| notable.into()), stores }
    }
}

fn effects_of(instruction: &Instruction, bytes: &[u8]) -> Vec<Effect> {
    let Some(kind) = lockable_kind(instruction) else {
        return unlocked_effect(instruction).into_iter().collect();
    };
    let atomic = Effect::Counts(Item::Atomics, kind);
    if is_smp_mb(instruction) {
        vec![Effect::Counts(Item::Atomics, "smp_mb"), Effect::Counts(Item::Fences, "smp_mb")]
    } else if instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg {
        vec![atomic]
    } else if bytes.first() == Some(&DS_PREFIX) && (instruction.ip() as i64) < 0 {
        vec![atomic, Effect::Unlocked]
    } else {
        Vec::new()
    }
}

/// The kernel's full barrier adds 0 to the stack, which is cheaper than MFENCE. Compilers use OR.
fn is_smp_mb(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix()
        && matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Or)
        && instruction.memory_base() == Register::RSP
        && instruction.try_immediate(1).is_ok_and(|operand| operand == 0)
}

fn lockable_kind(instruction: &Instruction) -> Option<&'static str> {
    use Mnemonic::*;
    if instruction.op_count() == 0 || instruction.op0_kind() != OpKind::Memory {
        return None;
    }
    Some(match instruction.mnemonic() {
        Xchg => "xchg",
        Cmpxchg | Cmpxchg8b | Cmpxchg16b => "lock cmpxchg",
        Xadd => "lock xadd",
        Add | Adc => "lock add",
        Sub | Sbb => "lock sub",
        Inc => "lock inc",
        Dec => "lock dec",
        And => "lock and",
        Or => "lock or",
        Xor => "lock xor",
        Bts => "lock bts",
        Btr => "lock btr",
        Btc => "lock btc",
        Neg => "lock neg",
        Not => "lock not",
        _ => return None,
    })
}

fn unlocked_effect(instruction: &Instruction) -> Option<Effect> {
    use Mnemonic::*;
    Some(match instruction.mnemonic() {
        Mfence => Effect::Counts(Item::Fences, "mfence"),
        Lfence => Effect::Counts(Item::Fences, "lfence"),
        Sfence => Effect::Counts(Item::Fences, "sfence"),
        Cli => Effect::DisablesInterrupts,
        Sti => Effect::EnablesInterrupts,
        Popfq if (instruction.ip() as i64) < 0 => Effect::RestoresFlags,
        Stac => Effect::OpensUserAccess,
        _ => Effect::Counts(Item::Serializing, serializing_kind(instruction)?),
    })
}

/// The list in Intel's manual, volume 3, "Serializing Instructions".
fn serializing_kind(instruction: &Instruction) -> Option<&'static str> {
    use Mnemonic::*;
    let target = instruction.op0_register();
    Some(match instruction.mnemonic() {
        Cpuid => "cpuid",
        Serialize => "serialize",
        Iret | Iretd | Iretq => "iret",
        Rsm => "rsm",
        Wrmsr => "wrmsr",
        Invlpg => "invlpg",
        Invpcid => "invpcid",
        Invept | Invvpid => "guest TLB flush",
        Invd | Wbinvd | Wbnoinvd => "cache flush",
        Lgdt | Lidt | Lldt | Ltr => "descriptor table",
        Lmsw => "control register",
        Mov if target.is_cr() && target != Register::CR8 => "control register",
        Mov if target.is_dr() => "debug register",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: u64 = 0xffff_ffff_8100_0000;

    fn effects_at(address: u64, code: &[u8]) -> Vec<Effect> {
        let effects =
            BlockEffects::of(View::default(), address, code, &mut InstructionInfoFactory::new());
        effects.notable().iter().map(|notable| notable.effect).collect()
    }

    #[test]
    fn a_ds_prefix_is_a_former_lock_only_on_the_kernels_lockable_instructions() {
        let ds_incl_gs = b"\x3e\x65\xff\x07";
        let atomic = Effect::Counts(Item::Atomics, "lock inc");
        assert_eq!(effects_at(KERNEL, ds_incl_gs), [atomic, Effect::Unlocked]);
        assert_eq!(effects_at(0x40_0000, ds_incl_gs), []);
        let (ds_clflush, notrack_jmp) = (b"\x3e\x0f\xae\x3f", b"\x3e\xff\x20");
        assert_eq!(effects_at(KERNEL, &[&ds_clflush[..], notrack_jmp].concat()), []);
    }

    #[test]
    fn an_atomic_on_the_stack_is_no_barrier_unless_it_adds_nothing() {
        let (add_one, add_eax) = (b"\xf0\x83\x44\x24\x08\x01", b"\xf0\x01\x44\x24\x08");
        for code in [&add_one[..], add_eax] {
            assert_eq!(effects_at(KERNEL, code), [Effect::Counts(Item::Atomics, "lock add")]);
        }
    }

    #[test]
    fn writing_cr3_serializes_and_writing_cr8_does_not() {
        let serializes = Effect::Counts(Item::Serializing, "control register");
        assert_eq!(effects_at(KERNEL, b"\x0f\x22\xd8\x44\x0f\x22\xc0"), [serializes]);
    }
}
