//! The kernel's casts that no function's signature shows: `container_of` and `private_data`.
//!
//! Each rests on a *witness*, a member that points to the table of operations for that kind of object.

use crate::types::table::{Type, TypeId};
use crate::types::{Placed, Types};
use crate::values::Memory;
use ptslice_decoder::Class;
use rustc_hash::FxHashMap;

/// The struct, the one that always holds it, and its name there.
const ALWAYS: [(&str, &str, &str); 1] = [("vfsmount", "mount", "mnt")];

/// By the start of a system call's name: the kind of System V object that it works on, and the name
/// of the `kern_ipc_perm` in that.
const IPC_OBJECTS: [(&str, &str, &str); 3] = [
    ("msg", "msg_queue", "q_perm"),
    ("sem", "sem_array", "sem_perm"),
    ("shm", "shmid_kernel", "shm_perm"),
];

/// Structs that end in an array without a length: the array, the member that counts it, and how many
/// more than that it has.
const COUNTED: [(&str, &str, &str, u64); 2] =
    [("pid", "numbers", "level", 1), ("sem_array", "sems", "sem_nsems", 0)];
/// No more elements are labelled.
const MAX_ELEMENTS: u64 = 64;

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

const RULES: [Rule; 11] = [
    Rule {
        holder: "file",
        witness: "f_op",
        proof: Proof::Pointer("private_data"),
        cases: &[
            ("bpf_link_fops", "bpf_link"),
            ("bpf_map_fops", "bpf_map"),
            ("bpf_prog_fops", "bpf_prog"),
            ("btf_fops", "btf"),
            ("eventfd_fops", "eventfd_ctx"),
            ("eventpoll_fops", "eventpoll"),
            ("fanotify_fops", "fsnotify_group"),
            ("fscontext_fops", "fs_context"),
            ("inotify_fops", "fsnotify_group"),
            ("io_uring_fops", "io_ring_ctx"),
            ("perf_fops", "perf_event"),
            ("pipeanon_fops", "pipe_inode_info"),
            ("pipefifo_fops", "pipe_inode_info"),
            ("ruleset_fops", "landlock_ruleset"),
            ("seccomp_notify_ops", "seccomp_filter"),
            ("signalfd_fops", "signalfd_ctx"),
            ("socket_file_ops", "socket"),
            ("timerfd_fops", "timerfd_ctx"),
            ("tty_fops", "tty_file_private"),
            ("tun_fops", "tun_file"),
            ("userfaultfd_fops", "userfaultfd_ctx"),
        ],
    },
    Rule {
        holder: "sock",
        witness: "__sk_common.skc_prot",
        proof: Proof::StartOf,
        cases: &[
            ("mptcp_prot", "mptcp_sock"),
            ("netlink_proto", "netlink_sock"),
            ("packet_proto", "packet_sock"),
            ("ping_prot", "inet_sock"),
            ("pingv6_prot", "inet_sock"),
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
        holder: "socket",
        witness: "ops",
        proof: Proof::Pointer("sk"),
        cases: &[
            ("netlink_ops", "netlink_sock"),
            ("packet_ops", "packet_sock"),
            ("unix_dgram_ops", "unix_sock"),
            ("unix_seqpacket_ops", "unix_sock"),
            ("unix_stream_ops", "unix_sock"),
            ("xsk_proto_ops", "xdp_sock"),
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
        holder: "inode",
        witness: "i_fop",
        proof: Proof::MemberOf("vfs_inode"),
        cases: &[
            ("ext4_file_operations", "ext4_inode_info"),
            ("mqueue_file_operations", "mqueue_inode_info"),
            ("proc_iter_file_ops", "proc_inode"),
            ("proc_reg_file_ops", "proc_inode"),
            ("proc_sys_file_operations", "proc_inode"),
            ("shmem_file_operations", "shmem_inode_info"),
        ],
    },
    Rule {
        holder: "inode",
        witness: "i_fop",
        proof: Proof::Pointer("i_private"),
        cases: &[("ns_file_operations", "ns_common")],
    },
    Rule {
        holder: "super_block",
        witness: "s_op",
        proof: Proof::Pointer("s_fs_info"),
        cases: &[("ext4_sops", "ext4_sb_info"), ("shmem_ops", "shmem_sb_info")],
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
        cases: &[
            ("arena_map_ops", "bpf_arena"),
            ("array_map_ops", "bpf_array"),
            ("array_of_maps_map_ops", "bpf_array"),
            ("bloom_filter_map_ops", "bpf_bloom_filter"),
            ("cgroup_array_map_ops", "bpf_array"),
            ("cpu_map_ops", "bpf_cpu_map"),
            ("dev_map_ops", "bpf_dtab"),
            ("dev_map_hash_ops", "bpf_dtab"),
            ("htab_lru_map_ops", "bpf_htab"),
            ("htab_lru_percpu_map_ops", "bpf_htab"),
            ("htab_map_ops", "bpf_htab"),
            ("htab_of_maps_map_ops", "bpf_htab"),
            ("htab_percpu_map_ops", "bpf_htab"),
            ("percpu_array_map_ops", "bpf_array"),
            ("perf_event_array_map_ops", "bpf_array"),
            ("prog_array_map_ops", "bpf_array"),
            ("queue_map_ops", "bpf_queue_stack"),
            ("ringbuf_map_ops", "bpf_ringbuf_map"),
            ("sock_hash_ops", "bpf_shtab"),
            ("sock_map_ops", "bpf_stab"),
            ("stack_map_ops", "bpf_queue_stack"),
            ("stack_trace_map_ops", "bpf_stack_map"),
            ("trie_map_ops", "lpm_trie"),
            ("user_ringbuf_map_ops", "bpf_ringbuf_map"),
            ("xsk_map_ops", "xsk_map"),
        ],
    },
    Rule {
        holder: "cgroup_subsys_state",
        witness: "ss",
        proof: Proof::MemberOf("css"),
        cases: &[
            ("cpu_cgrp_subsys", "task_group"),
            ("cpuset_cgrp_subsys", "cpuset"),
            ("devices_cgrp_subsys", "dev_cgroup"),
            ("hugetlb_cgrp_subsys", "hugetlb_cgroup"),
            ("memory_cgrp_subsys", "mem_cgroup"),
            ("pids_cgrp_subsys", "pids_cgroup"),
        ],
    },
    Rule {
        holder: "gendisk",
        witness: "fops",
        proof: Proof::Pointer("private_data"),
        cases: &[("lo_fops", "loop_device"), ("virtblk_fops", "virtio_blk")],
    },
];

/// The structs that stand for any socket address, and the real one of each family.
const ANY_ADDRESS: [&str; 3] = ["__kernel_sockaddr_storage", "sockaddr", "sockaddr_unsized"];
const ADDRESSES: [(u64, &str); 5] = [
    (1, "sockaddr_un"),
    (2, "sockaddr_in"),
    (10, "sockaddr_in6"),
    (16, "sockaddr_nl"),
    (17, "sockaddr_ll"),
];

/// A socket in TCP_TIME_WAIT or TCP_NEW_SYN_RECV has the protocol's table, and is a smaller struct.
const MINI_SOCKET_STATES: [u64; 2] = [6, 12];

#[derive(Clone, Copy)]
enum Cast {
    Container { type_id: TypeId, offset: u64 },
    Target { type_id: TypeId, pointer: u64 },
}

struct Elements {
    first: Placed,
    count: Placed,
    more: u64,
}

/// An open file mostly has its inode's operations, and tells them where the inode's were never read.
struct OpenFile {
    type_id: TypeId,
    /// The offsets of `f_op`, `f_inode` and `i_fop`.
    operations: u64,
    inode: u64,
    inode_operations: u64,
}

impl OpenFile {
    fn new(types: &Types) -> Option<Self> {
        Some(Self {
            type_id: types.struct_named("file")?,
            operations: types.member("file", "f_op")?.offset,
            inode: types.member("file", "f_inode")?.offset,
            inode_operations: types.member("inode", "i_fop")?.offset,
        })
    }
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
    witnesses: FxHashMap<TypeId, Vec<Witness>>,
    arrays: FxHashMap<TypeId, Elements>,
    /// What holds only in the window's own code.
    of_syscall: Option<(TypeId, Cast)>,
    /// `struct sock`, and the offset of its state.
    socket: Option<(TypeId, u64)>,
    open_file: Option<OpenFile>,
    /// By address, the witnesses that another struct told.
    told: FxHashMap<u64, u64>,
    any_address: Vec<TypeId>,
    /// By family.
    addresses: FxHashMap<u64, TypeId>,
}

impl Casts {
    pub fn new(types: &Types) -> Self {
        let always = ALWAYS.iter().filter_map(|&(holder, other, member)| {
            Some((
                types.struct_named(holder)?,
                cast(types, holder, other, Proof::MemberOf(member))?,
            ))
        });
        let mut witnesses = FxHashMap::<_, Vec<_>>::default();
        for rule in &RULES {
            let casts = rule.cases.iter().filter_map(|&(symbol, other)| {
                Some((types.address_of(symbol)?, cast(types, rule.holder, other, rule.proof)?))
            });
            if let Some(holder) = types.struct_named(rule.holder)
                && let Some(Placed { offset, .. }) = types.member(rule.holder, rule.witness)
            {
                witnesses
                    .entry(holder)
                    .or_default()
                    .push(Witness { offset, casts: casts.collect() });
            }
        }
        let state = types.member("sock", "__sk_common.skc_state").map(|state| state.offset);
        let socket = types.struct_named("sock").zip(state);
        let arrays = COUNTED.iter().filter_map(|&(holder, array, count, more)| {
            let array = types.member(holder, array)?;
            let &Type::Array { element, .. } = types.table.resolved(array.type_id) else {
                return None;
            };
            let (size, type_id) = (types.size_of(element)?, types.table.struct_id(element)?);
            let (first, count) = (Placed { size, type_id, ..array }, types.member(holder, count)?);
            Some((types.struct_named(holder)?, Elements { first, count, more }))
        });
        let address = |&(family, tag): &(u64, &str)| Some((family, types.struct_named(tag)?));
        Self {
            always: always.collect(),
            arrays: arrays.collect(),
            witnesses,
            of_syscall: None,
            socket,
            open_file: OpenFile::new(types),
            told: FxHashMap::default(),
            any_address: ANY_ADDRESS.iter().filter_map(|tag| types.struct_named(tag)).collect(),
            addresses: ADDRESSES.iter().filter_map(address).collect(),
        }
    }

    /// What a socket address is, by its family.
    pub fn socket_address(&self, base: u64, type_id: TypeId, memory: &Memory) -> Option<TypeId> {
        if !self.any_address.contains(&type_id) {
            return None;
        }
        self.addresses.get(&memory.number(base, 2)?).copied()
    }

    pub fn enter_syscall(&mut self, types: &Types, name: &str) {
        let found = IPC_OBJECTS.iter().find(|object| name.starts_with(object.0));
        let holder = "kern_ipc_perm";
        let cast = found.and_then(|it| cast(types, holder, it.1, Proof::MemberOf(it.2)));
        self.of_syscall = types.struct_named(holder).zip(cast);
    }

    /// The address and type of each struct that this one proves, as far as memory has the witnesses.
    pub fn apply(
        &mut self,
        base: u64,
        type_id: TypeId,
        class: Class,
        memory: &Memory,
    ) -> Vec<(u64, TypeId)> {
        let read = |offset: u64, size| memory.number(base.wrapping_add(offset), size);
        if let Some((socket, state)) = self.socket
            && socket == type_id
            && read(state, 1).is_none_or(|state| MINI_SOCKET_STATES.contains(&state))
        {
            return Vec::new();
        }
        if let Some(file) = self.open_file.as_ref().filter(|file| file.type_id == type_id)
            && let Some((inode, operations)) = read(file.inode, 8).zip(read(file.operations, 8))
        {
            self.told.insert(inode.wrapping_add(file.inode_operations), operations);
        }
        let witness = |offset: u64| {
            read(offset, 8).or_else(|| self.told.get(&base.wrapping_add(offset)).copied())
        };
        let witnesses = self.witnesses.get(&type_id).into_iter().flatten();
        let witnessed = witnesses.filter_map(|it| it.casts.get(&witness(it.offset)?));
        let of_syscall = match &self.of_syscall {
            Some((holder, cast)) if *holder == type_id && class == Class::Own => Some(cast),
            _ => None,
        };
        let other = |cast: &Cast| match *cast {
            Cast::Container { type_id, offset } => Some((base.wrapping_sub(offset), type_id)),
            Cast::Target { type_id, pointer } => Some((read(pointer, 8)?, type_id)),
        };
        let casts = witnessed.chain(self.always.get(&type_id)).chain(of_syscall);
        let mut found: Vec<_> = casts.filter_map(other).collect();
        if let Some(Elements { first, count, more }) = self.arrays.get(&type_id)
            && let Some(count) = read(count.offset, count.size as usize)
        {
            let indices = 0..count.min(MAX_ELEMENTS) + more;
            let offsets = indices.map(|index| first.offset + index * first.size);
            found.extend(offsets.map(|offset| (base.wrapping_add(offset), first.type_id)));
        }
        found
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
