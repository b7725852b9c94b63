//! The kernel's casts that no function's signature shows: `container_of` and `private_data`.
//!
//! Each rests on a *witness*, a member that points to the table of operations for that kind of object.

use crate::types::Types;
use crate::types::table::TypeId;
use crate::values::Memory;
use rustc_hash::FxHashMap;

/// The struct, the one that always holds it, and its name there.
const ALWAYS: [(&str, &str, &str); 1] = [("vfsmount", "mount", "mnt")];

/// What a witness proves.
#[derive(Clone, Copy)]
enum Proof {
    /// The object is the first member of another struct.
    StartOf,
    /// It is this member of another struct.
    MemberOf(&'static str),
    /// This member of it points to another struct.
    Pointer(&'static str),
}

struct Rule {
    holder: &'static str,
    witness: &'static str,
    proof: Proof,
    /// Each symbol that the witness may point to, with the other struct.
    cases: &'static [(&'static str, &'static str)],
}

const RULES: [Rule; 5] = [
    Rule {
        holder: "file",
        witness: "f_op",
        proof: Proof::Pointer("private_data"),
        cases: &[
            ("bpf_map_fops", "bpf_map"),
            ("bpf_prog_fops", "bpf_prog"),
            ("eventfd_fops", "eventfd_ctx"),
            ("eventpoll_fops", "eventpoll"),
            ("fanotify_fops", "fsnotify_group"),
            ("fscontext_fops", "fs_context"),
            ("inotify_fops", "fsnotify_group"),
            ("io_uring_fops", "io_ring_ctx"),
            ("perf_fops", "perf_event"),
            ("pipeanon_fops", "pipe_inode_info"),
            ("pipefifo_fops", "pipe_inode_info"),
            ("signalfd_fops", "signalfd_ctx"),
            ("socket_file_ops", "socket"),
            ("timerfd_fops", "timerfd_ctx"),
            ("tun_fops", "tun_file"),
            ("userfaultfd_fops", "userfaultfd_ctx"),
        ],
    },
    Rule {
        holder: "sock",
        witness: "__sk_common.skc_prot",
        proof: Proof::StartOf,
        cases: &[
            ("netlink_proto", "netlink_sock"),
            ("packet_proto", "packet_sock"),
            ("ping_prot", "inet_sock"),
            ("raw_prot", "raw_sock"),
            ("rawv6_prot", "raw6_sock"),
            ("tcp_prot", "tcp_sock"),
            ("tcpv6_prot", "tcp6_sock"),
            ("udp_prot", "udp_sock"),
            ("udpv6_prot", "udp6_sock"),
            ("unix_dgram_proto", "unix_sock"),
            ("unix_stream_proto", "unix_sock"),
        ],
    },
    Rule {
        holder: "inode",
        witness: "i_op",
        proof: Proof::MemberOf("vfs_inode"),
        cases: &[
            ("ext4_dir_inode_operations", "ext4_inode_info"),
            ("ext4_file_inode_operations", "ext4_inode_info"),
            ("hugetlbfs_inode_operations", "hugetlbfs_inode_info"),
            ("shmem_dir_inode_operations", "shmem_inode_info"),
            ("shmem_inode_operations", "shmem_inode_info"),
        ],
    },
    Rule {
        holder: "ns_common",
        witness: "ops",
        proof: Proof::MemberOf("ns"),
        cases: &[
            ("cgroupns_operations", "cgroup_namespace"),
            ("ipcns_operations", "ipc_namespace"),
            ("mntns_operations", "mnt_namespace"),
            ("netns_operations", "net"),
            ("pidns_operations", "pid_namespace"),
            ("timens_operations", "time_namespace"),
            ("userns_operations", "user_namespace"),
            ("utsns_operations", "uts_namespace"),
        ],
    },
    Rule {
        holder: "bpf_map",
        witness: "ops",
        proof: Proof::MemberOf("map"),
        cases: &[("array_map_ops", "bpf_array"), ("htab_map_ops", "bpf_htab")],
    },
];

/// A socket in TCP_TIME_WAIT or TCP_NEW_SYN_RECV has the protocol's table, and is a smaller struct.
const MINI_SOCKET_STATES: [u64; 2] = [6, 12];

#[derive(Clone, Copy)]
enum Cast {
    Container { type_id: TypeId, offset: u64 },
    Target { type_id: TypeId, pointer: u64 },
}

struct Witness {
    offset: u64,
    /// By the witness's value.
    casts: FxHashMap<u64, Cast>,
}

/// The rules with this kernel's types and addresses.
#[derive(Default)]
pub struct Casts {
    always: FxHashMap<TypeId, Cast>,
    witnesses: FxHashMap<TypeId, Witness>,
    /// `struct sock`, and the offset of its state.
    socket: Option<(TypeId, u64)>,
}

impl Casts {
    pub fn new(types: &Types) -> Self {
        let always = ALWAYS.iter().filter_map(|&(holder, other, member)| {
            Some((
                types.struct_named(holder)?,
                cast(types, holder, other, Proof::MemberOf(member))?,
            ))
        });
        let witnesses = RULES.iter().filter_map(|rule| {
            let casts = rule.cases.iter().filter_map(|&(symbol, other)| {
                Some((types.address_of(symbol)?, cast(types, rule.holder, other, rule.proof)?))
            });
            let offset = types.member(rule.holder, rule.witness)?.offset;
            Some((types.struct_named(rule.holder)?, Witness { offset, casts: casts.collect() }))
        });
        let state = types.member("sock", "__sk_common.skc_state").map(|state| state.offset);
        Self {
            always: always.collect(),
            witnesses: witnesses.collect(),
            socket: types.struct_named("sock").zip(state),
        }
    }

    /// The address and type of the other struct that this one proves, if memory has the witness.
    pub fn apply(&self, base: u64, type_id: TypeId, memory: &Memory) -> Option<(u64, TypeId)> {
        let read = |offset: u64, size| memory.number(base.wrapping_add(offset), size);
        let cast = match self.witnesses.get(&type_id) {
            Some(witness) => witness.casts.get(&read(witness.offset, 8)?)?,
            None => self.always.get(&type_id)?,
        };
        if let Some((socket, state)) = self.socket
            && socket == type_id
            && MINI_SOCKET_STATES.contains(&read(state, 1)?)
        {
            return None;
        }
        match *cast {
            Cast::Container { type_id, offset } => Some((base.wrapping_sub(offset), type_id)),
            Cast::Target { type_id, pointer } => Some((read(pointer, 8)?, type_id)),
        }
    }
}

fn cast(types: &Types, holder: &str, other: &str, proof: Proof) -> Option<Cast> {
    let type_id = types.struct_named(other)?;
    Some(match proof {
        Proof::StartOf => Cast::Container { type_id, offset: 0 },
        Proof::MemberOf(name) => {
            Cast::Container { type_id, offset: types.member(other, name)?.offset }
        }
        Proof::Pointer(name) => {
            Cast::Target { type_id, pointer: types.member(holder, name)?.offset }
        }
    })
}
