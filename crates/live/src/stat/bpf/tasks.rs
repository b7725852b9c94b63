//! The part of the programs that knows which tasks are watched.

use super::asm::Register::{R0, R1, R2, R3, R4, R6, R7, R9, Stack};
use super::asm::Test::{Eq, Ne};
use super::asm::{Assembler, Helper, Label, Op, Place, Width};
use super::maps::{Maps, PID_LIMIT, control};
use crate::linux::target::{PidNamespace, Tasks, own_nested_pid_namespace, pid_namespace_of};
use crate::linux::version;
use crate::syscalls::EXECVE_NUMBERS;
use anyhow::{Result, ensure};

/// The current thread's id and its process's, as we see them. This file's code has the top 16 bytes
/// of the stack.
pub const TID: Place = Place(Stack, -8);
pub const PID: Place = Place(Stack, -4);
const FETCHED: Place = Place(Stack, -16);

/// A task begins with its `thread_info`, which has had these fields since Linux 5.11.
const SYSCALL_WORK_OFFSET: i32 = 8;
const STATUS_OFFSET: i32 = 16;
const SYSCALL_WORK_SECCOMP: i32 = 1;
/// The bit of `thread_info.status` that is set during a 32-bit call.
const TS_COMPAT: i32 = 2;

pub struct Watch<'a> {
    maps: &'a Maps,
    tasks: &'a Tasks,
    /// Ours, unless it is the initial one.
    namespace: Option<PidNamespace>,
}

impl<'a> Watch<'a> {
    pub fn new(maps: &'a Maps, tasks: &'a Tasks) -> Result<Self> {
        ensure!(version::is_at_least(5, 12), "it takes Linux 5.12 or later");
        let namespace = own_nested_pid_namespace();
        if let (Some(_), Tasks::Processes(ids) | Tasks::Threads(ids)) = (namespace, tasks) {
            let is_ours = |id: &i32| pid_namespace_of(id) == namespace;
            ensure!(ids.iter().all(is_ours), "from a container it can't find a task in another");
        }
        Ok(Self { maps, tasks, namespace })
    }

    /// Leaves for `skip` unless the current task's calls are counted. R9 points to the controls.
    pub fn require_watched(&self, a: &mut Assembler, skip: Label) {
        let us = std::process::id() as i32;
        self.fetch_ids(a);
        a.block(|a, watched| {
            a.load_as(Width::U32, R0, PID);
            a.load(R1, R9.word(control::CALIBRATING));
            a.when(R1, Ne, 0, |a| {
                a.leave_if(watched, R0, Eq, us);
                a.leave(skip);
            });
            match self.tasks {
                Tasks::All => a.leave_if(watched, R0, Ne, us),
                _ => self.leave_if_target(a, watched),
            }
            a.leave(skip);
        });
        if self.namespace.is_some() {
            // The helper knows no task of another namespace. Those keep the kernel's own ids.
            a.load(R0, TID);
            a.when(R0, Eq, 0, |a| {
                a.call(Helper::CurrentIds);
                a.store(TID, R0);
            });
        }
    }

    pub fn is_command(&self) -> bool {
        matches!(self.tasks, Tasks::Command(_))
    }

    /// R0 becomes 1 in a 32-bit call and 0 in a 64-bit one.
    pub fn fetch_abi(&self, a: &mut Assembler) {
        fetch_thread_info(a, STATUS_OFFSET);
        a.apply(Op::And, R0, TS_COMPAT);
        a.apply(Op::ShiftRight, R0, 1);
    }

    /// Leaves for `skip` unless the current task has a seccomp filter.
    pub fn require_seccomp(&self, a: &mut Assembler, skip: Label) {
        fetch_thread_info(a, SYSCALL_WORK_OFFSET);
        a.apply(Op::And, R0, SYSCALL_WORK_SECCOMP);
        a.leave_if(skip, R0, Eq, 0);
    }

    /// At a call's exit: starts to watch the command once its exec has succeeded, as perf does.
    pub fn notice_exec(&self, a: &mut Assembler, number: Place, result: Place) {
        let Tasks::Command(command) = *self.tasks else { return };
        a.block(|a, end| {
            a.set_map_value(R6, self.maps.control.map.fd());
            a.load(R0, R6.word(control::AWAITING_EXEC));
            a.leave_if(end, R0, Eq, 0);
            a.load(R0, result);
            a.leave_if(end, R0, Ne, 0);
            self.fetch_ids(a);
            a.load_as(Width::U32, R0, PID);
            a.leave_if(end, R0, Ne, command);
            self.fetch_abi(a);
            a.set(R1, EXECVE_NUMBERS[0] as i32);
            a.when(R0, Ne, 0, |a| a.set(R1, EXECVE_NUMBERS[1] as i32));
            a.load(R0, number);
            a.leave_if(end, R0, Ne, R1);
            a.store(R6.word(control::AWAITING_EXEC), 0);
            self.point_to_own_byte(a);
            a.store_as(Width::U8, Place(R1, 0), 1);
        });
    }

    /// Every new task's byte is written, so an id that is used again starts afresh.
    pub fn on_new_task(&self, a: &mut Assembler, child_offset: i16) {
        a.load_as(Width::U32, R6, Place(R1, child_offset));
        a.set(R7, 1);
        self.fetch_ids(a);
        a.block(|a, watched| {
            self.leave_if_target(a, watched);
            a.set(R7, 0);
        });
        a.set(R0, R6);
        self.point_to_byte(a);
        a.store_as(Width::U8, Place(R1, 0), R7);
    }

    fn leave_if_target(&self, a: &mut Assembler, end: Label) {
        let (id, named) = match self.tasks {
            Tasks::Threads(tids) => (TID, &tids[..]),
            Tasks::Processes(pids) => (PID, &pids[..]),
            Tasks::Command(_) | Tasks::All => (PID, &[][..]),
        };
        a.load_as(Width::U32, R0, id);
        named.iter().for_each(|&named| a.leave_if(end, R0, Eq, named));
        self.point_to_own_byte(a);
        a.load_as(Width::U8, R0, Place(R1, 0));
        a.leave_if(end, R0, Ne, 0);
    }

    fn fetch_ids(&self, a: &mut Assembler) {
        let Some(PidNamespace { device, inode }) = self.namespace else {
            a.call(Helper::CurrentIds);
            return a.store(TID, R0);
        };
        a.set_wide(R1, device);
        a.set_wide(R2, inode);
        a.set_address(R3, TID);
        a.set(R4, 8);
        a.call(Helper::CurrentIdsInNamespace);
    }

    fn point_to_own_byte(&self, a: &mut Assembler) {
        a.call(Helper::CurrentIds);
        a.apply(Op::ShiftRight, R0, 32);
        self.point_to_byte(a);
    }

    /// Points R1 to the byte of the process in R0.
    fn point_to_byte(&self, a: &mut Assembler) {
        a.apply(Op::And, R0, PID_LIMIT - 1);
        a.set_map_value(R1, self.maps.descendants.fd());
        a.apply(Op::Add, R1, R0);
    }
}

/// Loads 32 bits of the current task's `thread_info` into R0.
fn fetch_thread_info(a: &mut Assembler, offset: i32) {
    a.call(Helper::CurrentTask);
    a.set_address(R1, FETCHED);
    a.set(R2, 4);
    a.set(R3, R0);
    a.apply(Op::Add, R3, offset);
    a.call(Helper::ReadKernel);
    a.load_as(Width::U32, R0, FETCHED);
}
