//! The pass over a replay that makes and ends labels.

use super::arrays::{self, Arrays, Element, Pointer};
use super::calls::{Effects, FILE_FLAG_BITS, Request, Returns};
use super::casts::Casts;
use super::current::Current;
use super::links::Links;
use super::map::{Claim, Evidence, Map, SiteId, Verdict};
use super::opaque::Opaque;
use super::variables::Variables;
use crate::types::Types;
use crate::types::layout::overlap;
use crate::types::member::{Members, Query};
use crate::types::table::TypeId;
use crate::types::word::{PAGE, is_kernel_pointer};
use crate::values::{Access, AccessKind, Event, Executed, Memory, Registers, Replay};
use iced_x86::{FlowControl, Mnemonic, Register};
use ptslice_decoder::Class;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

/// A kernel stack is no larger, even with KASAN.
const STACK_SIZE: u64 = 32 << 10;
/// Bounds the memory for loads that may get a meaning later.
const MAX_UNEXPLAINED: usize = 1 << 18;

/// What lay where during one window.
///
/// Each question names a moment by the index of an instruction. Asked after the whole window was
/// observed, it has hindsight: a struct is known from its allocation on, however late it was proved.
pub struct Labels<'t> {
    pub(super) types: &'t Types,
    pub(super) map: Map<'t>,
    pub(super) variables: Variables<'t>,
    pub(super) current: Current,
    pub(super) arrays: Arrays<'t>,
    /// A member of the part of `bpf_attr` that the window uses.
    pub(super) bpf_part: Option<&'static str>,
    casts: Casts,
    links: Links<'t>,
    opaque: Opaque<'t>,
    /// By the address that was jumped to.
    effects: FxHashMap<u64, Option<Rc<Effects<'t>>>>,
    /// What the pointer at an offset of a type points to.
    pointees: FxHashMap<(TypeId, u64), Option<TypeId>>,
    /// By address: the latest pointer that was loaded from memory without a label.
    unexplained: BTreeMap<u64, Loaded>,
    running: Vec<Running>,
    borrowed: Vec<Borrowed>,
    /// The instruction before, if that was a branch.
    branch: Option<Branch>,
    time: u64,
    class: Class,
    stack_pointer: u64,
}

#[derive(Clone, Copy)]
struct Loaded {
    value: u64,
    time: u64,
}

#[derive(Clone, Copy)]
struct Branch {
    address: u64,
    is_call: bool,
}

/// A function whose result will say something.
struct Running {
    stack_pointer: u64,
    returns: Returns,
    request: Request,
}

/// A label that is sure only until the function that made it returns. After that, the next store
/// may be for another variable in the same place.
struct Borrowed {
    site: SiteId,
    extent: Range<u64>,
    /// The stack pointer of that function, while it runs.
    holder: Option<u64>,
}

/// Whether an address lies in the part of a stack that is above another.
fn is_above(address: u64, stack_pointer: u64) -> bool {
    address.wrapping_sub(stack_pointer) < STACK_SIZE
}

impl<'t> Labels<'t> {
    pub fn new(types: &'t Types) -> Self {
        Self {
            types,
            map: Map::new(&types.table),
            variables: Variables::new(types),
            current: Current::default(),
            arrays: Arrays::new(types),
            bpf_part: None,
            casts: Casts::new(types),
            links: Links::new(types),
            opaque: Opaque::new(types),
            effects: FxHashMap::default(),
            pointees: FxHashMap::default(),
            unexplained: BTreeMap::new(),
            running: Vec::new(),
            borrowed: Vec::new(),
            branch: None,
            time: 0,
            class: Class::Own,
            stack_pointer: 0,
        }
    }

    /// Takes every event of the window's replay, of every class.
    pub fn observe(&mut self, event: &Event<'_>, replay: &Replay<'_>) {
        if matches!(event, Event::Instruction) {
            self.observe_instruction(replay.current(), replay.memory());
        }
    }

    pub(crate) fn observe_instruction(&mut self, executed: &Executed, memory: &Memory) {
        let Executed { instruction, before, .. } = executed;
        (self.time, self.class) = (executed.index, executed.class);
        self.stack_pointer = before.get(Register::RSP).unwrap_or(0);
        self.variables.note_offset(before.gs_base);
        if let Some(branch) = self.branch.take() {
            self.enter(branch, executed, memory);
        }
        for access in &executed.accesses {
            if let Some((base, type_id)) = self.variables.copy_at(access.address) {
                self.claim(base, type_id, Evidence::Member, memory);
            }
            let element = self.element(executed, access, memory);
            match access.kind {
                AccessKind::Load => self.load(instruction.ip(), access, element, memory),
                AccessKind::Store => self.store(access),
            }
        }
        self.arrays.note_result(executed);
        if instruction.mnemonic() == Mnemonic::Ret {
            self.leave(before.get(Register::RAX).unwrap_or(0), memory);
        }
        if instruction.flow_control() != FlowControl::Next {
            let is_call = instruction.mnemonic() == Mnemonic::Call;
            self.branch = Some(Branch { address: instruction.ip(), is_call });
        }
    }

    /// Labels the element of an array that an access touches. One that is a single word is returned.
    fn element(
        &mut self,
        executed: &Executed,
        access: &Access,
        memory: &Memory,
    ) -> Option<Element> {
        let (table, element) = (&self.types.table, self.arrays.element(executed, access, memory)?);
        // Behind a struct on the stack lie other variables, and it may be gone itself.
        if element.is_trailing && is_above(access.address, self.stack_pointer) {
            return None;
        }
        if table.as_struct(element.type_id).is_some_and(|found| !found.is_wrapper()) {
            self.claim(
                element.address,
                table.struct_id(element.type_id)?,
                Evidence::Member,
                memory,
            );
            return None;
        }
        self.arrays.remember(self.time, element);
        Some(element)
    }

    /// Labels the arguments, if a branch led to the start of a function.
    fn enter(&mut self, branch: Branch, executed: &Executed, memory: &Memory) {
        let (types, address, registers) = (self.types, executed.instruction.ip(), &executed.before);
        let effects = self.effects.entry(address);
        let Some(effects) =
            effects.or_insert_with(|| Effects::of(types, address).map(Rc::new)).clone()
        else {
            return;
        };
        // A loop may begin at the first instruction.
        let start_of = |address: u64| Some(address - types.symbol(address)?.offset);
        if !branch.is_call && start_of(branch.address) == Some(address) {
            return;
        }
        for (position, parameter) in effects.signature.parameters.iter().enumerate() {
            let Some(value) = parameter.value(registers, memory) else { continue };
            if let Some(type_id) = effects.pointees[position] {
                self.claim(value, type_id, Evidence::Call, memory);
            } else if effects.frees == Some(position) {
                self.map.free(value, self.time);
            }
        }
        if let Some(syscall) = effects.name.strip_prefix("__x64_sys_") {
            self.casts.enter_syscall(types, syscall);
        } else if effects.name == "__sys_bpf" {
            self.bpf_part = effects.bpf_part(registers, memory);
        }
        self.await_result(&effects, registers, memory);
    }

    fn await_result(&mut self, effects: &Effects<'_>, registers: &Registers, memory: &Memory) {
        let (types, mut returns, mut request) = (self.types, effects.returns, Request::Unknown);
        match returns {
            Returns::Nothing => return,
            Returns::Allocation => request = Request::at_entry(types, effects, registers, memory),
            Returns::Entry => {
                let container = effects.container(types, registers, memory);
                let field =
                    container.and_then(|(address, tag)| self.embedded(self.time, address, tag));
                let entry = field.and_then(|field| self.links.looked_up_in(&field.name));
                returns = entry.map_or(returns, Returns::Struct);
            }
            Returns::Struct(_) | Returns::FlaggedFile(_) => {}
        }
        self.running.push(Running { stack_pointer: self.stack_pointer, returns, request });
    }

    /// Ends the labels in the frame that a return pops, and labels the result.
    fn leave(&mut self, result: u64, memory: &Memory) {
        let (top, after) = (self.stack_pointer, self.time + 1);
        self.borrowed.retain_mut(|borrowed| {
            borrowed.holder.take_if(|&mut holder| is_above(top, holder));
            let is_popped = is_above(top, borrowed.extent.start);
            if is_popped {
                self.map.end(borrowed.site, after);
            }
            !is_popped
        });
        // A tail call's return is its caller's too.
        while let Some(function) = self.running.pop_if(|it| is_above(top, it.stack_pointer)) {
            match function.returns {
                _ if function.stack_pointer != top => {}
                Returns::Struct(id) => self.claim(result, id, Evidence::Call, memory),
                Returns::FlaggedFile(id) => {
                    self.claim(result & !FILE_FLAG_BITS, id, Evidence::Call, memory)
                }
                Returns::Allocation if is_kernel_pointer(result) => {
                    let size = function.request.size(self.types, result, memory);
                    let extent = self.map.allocate(result, size, self.time);
                    self.links.forget(extent.clone());
                    self.arrays.forget(result);
                    self.take_unexplained(extent);
                }
                _ => {}
            }
        }
    }

    fn store(&mut self, access: &Access) {
        let stored = access.address..access.address.saturating_add(access.size);
        self.current.note_store(self.time, access.address);
        self.borrowed.retain(|borrowed| {
            let is_over = borrowed.holder.is_none() && overlap(&borrowed.extent, &stored);
            if is_over {
                self.map.end(borrowed.site, self.time);
            }
            !is_over
        });
    }

    fn load(&mut self, code: u64, access: &Access, element: Option<Element>, memory: &Memory) {
        let &Access { address, size, value, .. } = access;
        self.variables.note_load(address, value);
        if let Some((base, type_id)) = self.variables.listed_struct_at(address) {
            self.claim(base, type_id, Evidence::Member, memory);
        }
        if let Some(site) = self.map.at(self.time, address) {
            self.cast(site.extent.start, site.type_id, memory);
        }
        if size != 8 || value < PAGE {
            return;
        }
        let holder = self.holder(self.time, address);
        let member = holder.as_ref().map(|holder| (holder.type_id, address - holder.base));
        let array = element.map(|element| element.pointer.value);
        if is_kernel_pointer(value)
            && let Some((base, type_id)) = self.links.follow(address, member, array, value)
        {
            return self.claim(base, type_id, Evidence::Member, memory);
        }
        let member = member.or(element.map(|element| (element.type_id, 0)));
        let Some((holder, offset)) = member else {
            if is_kernel_pointer(value)
                && !is_above(address, self.stack_pointer)
                && self.unexplained.len() < MAX_UNEXPLAINED
            {
                self.unexplained.insert(address, Loaded { value, time: self.time });
            }
            return;
        };
        let target = self.opaque.target(holder, offset, code);
        let Some(target) = target.or_else(|| self.pointee(holder, offset)) else { return };
        let (loaded, found) =
            (arrays::Loaded { address, time: self.time }, self.types.table.struct_id(target));
        self.arrays.note_pointer(Pointer {
            value,
            target: found.unwrap_or(target),
            loaded: Some(loaded),
        });
        let Some(type_id) = found else { return };
        self.variables.note_pointer(value, type_id);
        // An interrupt may reach the same struct through another member.
        if self.class == Class::Own {
            self.current.note_pointer(self.time, address, value);
        }
        if self.current.task.is_none() && self.class == Class::Own && self.is_current_task(address)
        {
            self.current.task =
                self.types.size_of(type_id).map(|it| value..value.saturating_add(it));
        }
        self.claim(value, type_id, Evidence::Member, memory);
    }

    /// Labels what a struct proves, now that more of it may be known.
    fn cast(&mut self, base: u64, type_id: TypeId, memory: &Memory) {
        for (base, other) in self.casts.apply(base, type_id, self.class, memory) {
            self.claim(base, other, Evidence::Member, memory);
        }
        if is_above(base, self.stack_pointer)
            && let Some(address) = self.casts.socket_address(base, type_id, memory)
        {
            self.claim(base, address, Evidence::Call, memory);
        }
        if let Some(command) = self.opaque.command(base, type_id, memory) {
            self.claim(base, command, Evidence::Call, memory);
        }
    }

    /// Some kernels keep that variable in a struct.
    fn is_current_task(&self, address: u64) -> bool {
        let is_it = |path: &str| {
            matches!(path, "current_task" | "const_current_task" | "pcpu_hot.current_task")
        };
        self.variables.at(address).is_some()
            && self.field(self.time, address, 8).is_some_and(|field| is_it(&field.path))
    }

    fn pointee(&mut self, holder: TypeId, offset: u64) -> Option<TypeId> {
        let types = self.types;
        *self.pointees.entry((holder, offset)).or_insert_with(|| {
            let members = Members::at(&types.table, holder, Query::whole(offset, 8));
            types.table.pointee(members.map_or(Some(holder), |found| found.innermost_type())?)
        })
    }

    /// Labels a struct, and then all that this explains.
    fn claim(&mut self, base: u64, type_id: TypeId, evidence: Evidence, memory: &Memory) {
        self.arrays.note_pointer(Pointer { value: base, target: type_id, loaded: None });
        let mut todo = vec![Claim { base, type_id, evidence, time: self.time, is_on_stack: false }];
        while let Some(mut claim) = todo.pop() {
            claim.is_on_stack = is_above(claim.base, self.stack_pointer);
            if !self.is_plausible(&claim) {
                continue;
            }
            match self.map.claim(claim) {
                Verdict::Nothing => {}
                Verdict::Borrowed(site) => self.borrow(site),
                Verdict::Lasting(extent) => todo.extend(self.consequences(claim, extent, memory)),
            }
        }
    }

    /// The casts that a new label proves, and the pointers that were loaded from it before.
    fn consequences(&mut self, claim: Claim, extent: Range<u64>, memory: &Memory) -> Vec<Claim> {
        let like = Claim { evidence: Evidence::Member, ..claim };
        let casts = self.casts.apply(claim.base, claim.type_id, self.class, memory).into_iter();
        let mut found: Vec<_> =
            casts.map(|(base, type_id)| Claim { base, type_id, ..like }).collect();
        for (address, Loaded { value, time }) in self.take_unexplained(extent) {
            if self.map.at(time, address).is_some()
                && let Some(target) = self.pointee(claim.type_id, address - claim.base)
                && let Some(type_id) = self.types.table.struct_id(target)
            {
                found.push(Claim { base: value, type_id, time, ..like });
            }
        }
        found
    }

    /// Pointers may hold flags in their low bits, an error, or an address in a frame that is gone.
    fn is_plausible(&self, claim: &Claim) -> bool {
        let size = self.types.size_of(claim.type_id).unwrap_or(0);
        let alignment = 1 << size.trailing_zeros().min(3);
        let is_stale = claim.is_on_stack && claim.time < self.time;
        let is_popped = !claim.is_on_stack && self.stack_pointer.wrapping_sub(claim.base) < PAGE;
        is_kernel_pointer(claim.base)
            && claim.base.is_multiple_of(alignment)
            && !is_stale
            && !is_popped
    }

    fn borrow(&mut self, site: SiteId) {
        let holder = self.stack_pointer;
        match self.borrowed.iter_mut().find(|borrowed| borrowed.site == site) {
            Some(known) => drop(known.holder.get_or_insert(holder)),
            None => {
                let extent = self.map.site(site).extent.clone();
                self.borrowed.retain(|known| self.map.site(known.site).is_alive());
                self.borrowed.push(Borrowed { site, extent, holder: Some(holder) });
            }
        }
    }

    fn take_unexplained(&mut self, extent: Range<u64>) -> Vec<(u64, Loaded)> {
        self.unexplained.extract_if(extent, |_, _| true).collect()
    }
}
