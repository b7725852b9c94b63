//! Structs behind opaque members, which the running function or an io_uring request's opcode tells.

use crate::types::Types;
use crate::types::table::TypeId;
use crate::values::Memory;
use rustc_hash::FxHashMap;

/// In some functions, a `void *` or a member of a union always points to one struct.
struct Pointer {
    holder: &'static str,
    member: &'static str,
    target: &'static str,
    /// How their names begin.
    functions: &'static [&'static str],
}

const KERNFS_FILE: &[&str] = &[
    "kernfs_fop_llseek",
    "kernfs_fop_mmap",
    "kernfs_fop_poll",
    "kernfs_fop_read_iter",
    "kernfs_fop_write_iter",
    "kernfs_seq_",
];
const ID_MAPS: &[&str] =
    &["map_write", "proc_gid_map_", "proc_projid_map_", "proc_setgroups_write", "proc_uid_map_"];

const fn pointer(
    holder: &'static str,
    member: &'static str,
    target: &'static str,
    functions: &'static [&'static str],
) -> Pointer {
    Pointer { holder, member, target, functions }
}

const POINTERS: [Pointer; 13] = [
    pointer("file", "private_data", "seq_file", KERNFS_FILE),
    pointer("file", "private_data", "seq_file", ID_MAPS),
    pointer(
        "file",
        "private_data",
        "seq_file",
        &["psi_fop_", "psi_write", "seq_lseek", "seq_read"],
    ),
    pointer("inode", "i_private", "kernfs_node", &["kernfs_fop_open", "kernfs_iop_"]),
    pointer("io_rsrc_node", "buf", "io_mapped_ubuf", &["io_import_reg_"]),
    pointer("kernfs_node", "dir.root", "kernfs_root", &["kernfs_iop_mkdir", "kernfs_iop_rmdir"]),
    pointer("seq_file", "private", "kernfs_open_file", KERNFS_FILE),
    pointer("seq_file", "private", "user_namespace", ID_MAPS),
    pointer("super_block", "s_fs_info", "ext4_sb_info", &["ext4_"]),
    pointer("super_block", "s_fs_info", "hugetlbfs_sb_info", &["hugetlb_", "hugetlbfs_"]),
    pointer("super_block", "s_fs_info", "proc_fs_info", &["proc_pid_", "proc_root_"]),
    pointer("super_block", "s_fs_info", "pts_fs_info", &["devpts_"]),
    pointer("super_block", "s_fs_info", "shmem_sb_info", &["shmem_"]),
];

/// The struct at the start of a request, with its opcodes after `IORING_OP_`.
const REQUESTS: [(&str, &str); 31] = [
    ("io_accept", "ACCEPT"),
    ("io_bind", "BIND"),
    ("io_cancel", "ASYNC_CANCEL"),
    ("io_close", "CLOSE"),
    ("io_connect", "CONNECT"),
    ("io_epoll", "EPOLL_CTL"),
    ("io_fadvise", "FADVISE"),
    ("io_fixed_install", "FIXED_FD_INSTALL"),
    ("io_ftrunc", "FTRUNCATE"),
    ("io_futex", "FUTEX_WAIT FUTEX_WAITV FUTEX_WAKE"),
    ("io_link", "LINKAT SYMLINKAT"),
    ("io_listen", "LISTEN"),
    ("io_madvise", "MADVISE"),
    ("io_mkdir", "MKDIRAT"),
    ("io_msg", "MSG_RING"),
    ("io_open", "OPENAT OPENAT2"),
    ("io_poll", "POLL_ADD"),
    ("io_provide_buf", "PROVIDE_BUFFERS REMOVE_BUFFERS"),
    ("io_rename", "RENAMEAT"),
    ("io_rsrc_update", "FILES_UPDATE"),
    ("io_rw", "READ READV READ_FIXED READ_MULTISHOT WRITE WRITEV WRITE_FIXED"),
    ("io_shutdown", "SHUTDOWN"),
    ("io_socket", "SOCKET"),
    ("io_splice", "SPLICE TEE"),
    ("io_sr_msg", "RECV RECVMSG SEND SENDMSG"),
    ("io_statx", "STATX"),
    ("io_sync", "FALLOCATE FSYNC SYNC_FILE_RANGE"),
    ("io_timeout", "LINK_TIMEOUT TIMEOUT"),
    ("io_timeout_rem", "TIMEOUT_REMOVE"),
    ("io_unlink", "UNLINKAT"),
    ("io_xattr", "FGETXATTR FSETXATTR GETXATTR SETXATTR"),
];

struct Target {
    type_id: TypeId,
    functions: &'static [&'static str],
}

/// The tables with this kernel's types.
pub struct Opaque<'t> {
    types: &'t Types,
    /// By the holder and the member's offset.
    targets: FxHashMap<(TypeId, u64), Vec<Target>>,
    request: Option<TypeId>,
    /// By opcode.
    commands: FxHashMap<u64, TypeId>,
}

impl<'t> Opaque<'t> {
    pub fn new(types: &'t Types) -> Self {
        let mut targets = FxHashMap::<_, Vec<_>>::default();
        for &Pointer { holder, member, target, functions } in &POINTERS {
            if let Some(placed) = types.member(holder, member)
                && let Some((holder, type_id)) =
                    types.struct_named(holder).zip(types.struct_named(target))
            {
                let target = Target { type_id, functions };
                targets.entry((holder, placed.offset)).or_default().push(target);
            }
        }
        let mut commands = FxHashMap::default();
        for (tag, opcodes) in REQUESTS {
            let number = |name| types.enumerator(&format!("IORING_OP_{name}"));
            let command = |opcode: i64| Some((opcode as u64, types.struct_named(tag)?));
            commands.extend(opcodes.split(' ').filter_map(number).filter_map(command));
        }
        Self { types, targets, request: types.struct_named("io_kiocb"), commands }
    }

    /// What a member points to, if the instruction at `address` loads it.
    pub fn target(&self, holder: TypeId, offset: u64, address: u64) -> Option<TypeId> {
        let targets = self.targets.get(&(holder, offset))?;
        let running = self.types.symbol(address)?.name;
        let applies = |it: &&Target| it.functions.iter().any(|start| running.starts_with(start));
        Some(targets.iter().find(applies)?.type_id)
    }

    /// What the start of a struct is, if that is an io_uring request.
    pub fn command(&self, base: u64, type_id: TypeId, memory: &Memory) -> Option<TypeId> {
        if self.request != Some(type_id) {
            return None;
        }
        self.commands.get(&self.types.read_member(base, "io_kiocb", "opcode", memory)?).copied()
    }
}
