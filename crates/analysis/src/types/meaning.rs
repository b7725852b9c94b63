//! Which constants a member or a parameter holds, where its type doesn't say.

use super::table::{Kind, Table, TypeId};
use std::ops::Range;

/// By typedef, the set of constants.
const TYPEDEFS: [(&str, &str); 9] = [
    ("__kernel_sa_family_t", "family"),
    ("fmode_t", "fmode"),
    ("fop_flags_t", "file_operations"),
    ("gfp_t", "gfp"),
    ("io_req_flags_t", "io_kiocb"),
    ("kernel_cap_t", "capabilities"),
    ("sa_family_t", "family"),
    ("vm_flags_t", "vma"),
    ("vma_flags_t", "vma"),
];

/// By member.
const MEMBERS: [(&str, &str); 38] = [
    ("dentry.d_flags", "dentry"),
    ("file.f_flags", "open"),
    ("file.f_iocb_flags", "kiocb"),
    ("file_system_type.fs_flags", "fs_type"),
    ("fs_context.sb_flags", "super"),
    ("iattr.ia_valid", "iattr"),
    ("inode.i_flags", "inode"),
    ("inode.i_opflags", "inode_operations"),
    ("inode.i_state", "inode_state"),
    ("io_kiocb.opcode", "io_uring_op"),
    ("io_ring_ctx.flags", "io_uring_setup"),
    ("io_uring_params.flags", "io_uring_setup"),
    ("io_uring_sqe.opcode", "io_uring_op"),
    ("kernel_clone_args.flags", "unshare"),
    ("kiocb.ki_flags", "kiocb"),
    ("mount.mnt_t_flags", "mount_tree"),
    ("msghdr.msg_flags", "message"),
    ("nameidata.flags", "lookup"),
    ("net_device.flags", "net_device"),
    ("ns_common.ns_type", "unshare"),
    ("open_flags.acc_mode", "may"),
    ("open_flags.lookup_flags", "lookup"),
    ("open_flags.open_flag", "open"),
    ("open_how.flags", "open"),
    ("open_how.resolve", "resolve"),
    ("sched_attr.sched_policy", "policy"),
    ("shmem_inode_info.seals", "seals"),
    ("sock.sk_type", "socket_type"),
    ("sock_common.skc_family", "family"),
    ("sock_common.skc_flags", "sock"),
    ("sock_common.skc_state", "sock_state"),
    ("socket.type", "socket_type"),
    ("super_block.s_flags", "super"),
    ("super_block.s_iflags", "super_internal"),
    ("task_struct.flags", "task"),
    ("task_struct.policy", "policy"),
    ("vfsmount.mnt_flags", "vfsmount"),
    ("vm_area_struct.vm_flags", "vma"),
];

/// By a part of the function's name, and the parameter's name.
const PARAMETERS: [(&str, &str, &str); 16] = [
    ("", "dfd", "dirfd"),
    ("", "lookup_flags", "lookup"),
    ("", "mnt_flags", "vfsmount"),
    ("", "open_flag", "open"),
    ("", "sb_flags", "super"),
    ("", "unshare_flags", "unshare"),
    ("capable", "cap", "capability"),
    ("do_sys_open", "flags", "open"),
    ("filename_lookup", "flags", "lookup"),
    ("lookup_one_qstr", "flags", "lookup"),
    ("may_open", "acc_mode", "may"),
    ("mmap", "prot", "prot"),
    ("path_init", "flags", "lookup"),
    ("path_lookupat", "flags", "lookup"),
    ("permission", "mask", "may"),
    ("sock", "family", "family"),
];

/// How to read a number. The default is a plain one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meaning {
    /// As declared.
    pub type_id: Option<TypeId>,
    /// Its width, where a bitfield makes that less than its type's.
    pub(super) bits: Option<u64>,
    pub(super) reading: Reading,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Reading {
    #[default]
    ByType,
    /// The name of a set of constants.
    Constants(&'static str),
    /// A negative one is an errno.
    Status,
    Bits,
}

impl Reading {
    fn by_name(name: &str) -> Self {
        if matches!(name, "err" | "error" | "errno" | "ret" | "retval") {
            Self::Status
        } else if name.ends_with("flags") || name.ends_with("mask") {
            Self::Bits
        } else {
            Self::ByType
        }
    }
}

impl Meaning {
    pub fn of_type(type_id: TypeId) -> Self {
        Self { type_id: Some(type_id), ..Self::default() }
    }

    /// `name` is like `file.f_flags`.
    pub(super) fn of_member(name: &str, type_id: TypeId, bits: &Range<u64>) -> Self {
        let listed = MEMBERS.iter().find(|member| member.0 == name);
        let reading = listed.map_or(Reading::by_name(name), |it| Reading::Constants(it.1));
        Self { type_id: Some(type_id), bits: Some(bits.end - bits.start), reading }
    }

    pub(super) fn of_parameter(function: &str, name: &str, type_id: TypeId) -> Self {
        let listed = PARAMETERS.iter().find(|it| it.1 == name && function.contains(it.0));
        let reading = listed.map_or(Reading::by_name(name), |it| Reading::Constants(it.2));
        Self { reading, ..Self::of_type(type_id) }
    }

    pub(super) fn of_result(table: &Table, function: &str, type_id: TypeId) -> Self {
        // A comparison's negative result is no error.
        let is_status = table.kind_of(type_id) == Kind::Signed
            && !function.contains("cmp")
            && !function.contains("compare");
        let reading = if is_status { Reading::Status } else { Reading::ByType };
        Self { reading, ..Self::of_type(type_id) }
    }

    /// The name of the set of constants that it holds.
    pub(super) fn constants(&self, table: &Table) -> Option<&'static str> {
        if let Reading::Constants(set) = self.reading {
            return Some(set);
        }
        let mut typedefs = table.typedefs(self.type_id?);
        typedefs.find_map(|name| Some(TYPEDEFS.iter().find(|typedef| typedef.0 == name)?.1))
    }
}
