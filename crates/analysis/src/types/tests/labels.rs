//! Labels, on the written runs of a small kernel.

use super::Compiled;
use crate::types::symbols::Symbols;
use crate::types::{Labels, Types};
use crate::values::{Access, AccessKind, Executed, Memory, Registers};
use iced_x86::{Code, Decoder, Instruction, Register};
use ptslice_decoder::{Class, View};

const KERNEL: &str = "
    struct list_head { struct list_head *next, *prev; };
    struct cred { long uid, gid; };
    struct counts { long reads, writes; };
    struct task_struct { long state; struct cred *real_cred, *cred; } *current_task;
    struct inode { long i_ino; unsigned a:4, b:4; struct counts *counts; };
    struct file { void *f_op, *private_data; struct inode *f_inode; };
    struct socket { long state; };
    struct packet { struct packet *next; long len; char cb[16]; };
    struct queue { long lock; struct packet *next; long length, limit, spare; };
    struct base { long family; };
    struct derived { struct base base; struct cred *owner; };
    struct mount { long mnt_id; struct list_head mnt_mounts, mnt_child; long mnt_count; };
    struct domain { union { struct cred dying; struct { long count; long layers[]; }; }; };
    struct hlist_node { struct hlist_node *next, **pprev; };
    struct hlist_head { struct hlist_node *first; };
    struct netdev_name_node { long flags; struct hlist_node hlist; };
    struct net { struct hlist_head *dev_name_head; struct cred *creds; long *ids; };
    struct ring { long size; long slots[]; };
    void take_net(struct net *n, struct netdev_name_node *unused) {}
    void take_ring(struct ring *r) {}
    void take_domain(struct domain *d) {}
    void take_mount(struct mount *m) {}
    void take_file(struct file *f) {}
    void take_cred(struct cred *c) {}
    void take_base(struct base *b) {}
    void take_derived(struct derived *d) {}
    void take_queue(struct queue *q) {}
    void take_packet(struct packet *p) {}
    void take_socket(struct socket *s) {}
    void twice(struct cred *c) {}
    unsigned long fdget(int fd) {}
    void *__kmalloc(unsigned long size) {}
    void kfree(void *p) {}
";
const SYMBOLS: &str = "take_net take_ring take_domain take_mount take_file take_cred take_base take_derived take_queue take_packet take_socket \
    twice twice take_cred.isra.0 fdget __kmalloc kfree plain socket_file_ops sysctl_limit \
    __per_cpu_start current_task __per_cpu_end";

const IMAGE: u64 = 0xffff_ffff_8100_0000;
const STACK: u64 = 0xffff_c900_0000_3f00;
const FRAME: u64 = 0x100;
const GS_BASE: u64 = 0xffff_8890_0000_0000u64.wrapping_sub(IMAGE);
const A: u64 = 0xffff_8880_0000_1000;
const B: u64 = A + 0x1000;
const C: u64 = B + 0x1000;

fn address_of(symbol: &str) -> u64 {
    IMAGE + 0x100 * SYMBOLS.split(' ').position(|name| name == symbol).unwrap() as u64
}

fn types() -> Types {
    let line = |(index, name): (u64, _)| format!("{:x} T {name}\n", IMAGE + 0x100 * index);
    let kallsyms: String = (0..).zip(SYMBOLS.split(' ')).map(line).collect();
    let table = Compiled::new(KERNEL, "-gbtf -c").table_from_btf();
    Types::new(table, Symbols::parse(kallsyms.as_bytes()), None)
}

/// An access, to be named afterwards.
#[derive(Clone, Copy)]
struct Touch {
    index: u64,
    address: u64,
}

struct Run<'t> {
    labels: Labels<'t>,
    memory: Memory,
    registers: Registers,
    index: u64,
}

impl<'t> Run<'t> {
    fn new(types: &'t Types) -> Self {
        let registers = Registers { gs_base: GS_BASE, ..Registers::default() };
        let mut run =
            Self { labels: Labels::new(types), memory: Memory::default(), registers, index: 0 };
        *run.register(Register::RSP) = STACK;
        run
    }

    fn register(&mut self, register: Register) -> &mut u64 {
        &mut self.registers.general[register.number()]
    }

    fn execute(&mut self, code: Code, ip: u64, accesses: Vec<Access>) {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        instruction.set_ip(ip);
        self.observe(instruction, self.registers, accesses);
    }

    /// Runs machine code that leaves `result` in RAX.
    fn compute(&mut self, code: &[u8], result: u64) {
        let before = self.registers;
        *self.register(Register::RAX) = result;
        self.observe(Decoder::new(64, code, 0).decode(), before, Vec::new());
    }

    /// Runs machine code that loads 8 bytes.
    fn load_by(&mut self, code: &[u8], address: u64, value: u64) -> Touch {
        let access = Access { kind: AccessKind::Load, address, size: 8, value, is_foreign: false };
        self.observe(Decoder::new(64, code, 0).decode(), self.registers, vec![access]);
        Touch { index: self.index - 1, address }
    }

    fn observe(&mut self, instruction: Instruction, before: Registers, accesses: Vec<Access>) {
        let executed = Executed {
            index: self.index,
            instruction,
            class: Class::Own,
            view: View::default(),
            cpu: 0,
            time: 0,
            before,
            after: self.registers,
            accesses,
        };
        self.labels.observe_instruction(&executed, &self.memory);
        self.index += 1;
    }

    fn enter(&mut self, function: &str, argument: u64) {
        self.execute(Code::Call_rel32_64, IMAGE - 1, Vec::new());
        *self.register(Register::RDI) = argument;
        *self.register(Register::RSP) -= 8;
        self.execute(Code::Nopd, address_of(function), Vec::new());
        *self.register(Register::RSP) -= FRAME;
    }

    fn leave(&mut self, result: u64) {
        *self.register(Register::RAX) = result;
        *self.register(Register::RSP) += FRAME;
        self.execute(Code::Retnq, IMAGE - 1, Vec::new());
        *self.register(Register::RSP) += 8;
    }

    fn call(&mut self, function: &str, argument: u64, result: u64) {
        self.enter(function, argument);
        self.leave(result);
    }

    fn access(&mut self, kind: AccessKind, address: u64, value: u64) -> Touch {
        self.memory.note_access(address, &value.to_le_bytes());
        let access = Access { kind, address, size: 8, value, is_foreign: false };
        self.execute(Code::Nopd, IMAGE - 1, vec![access]);
        Touch { index: self.index - 1, address }
    }

    fn load(&mut self, address: u64, value: u64) -> Touch {
        self.access(AccessKind::Load, address, value)
    }

    fn store(&mut self, address: u64, value: u64) -> Touch {
        self.access(AccessKind::Store, address, value)
    }

    /// `?` for what has no name.
    fn names<const N: usize>(&self, touches: [Touch; N]) -> [String; N] {
        let field = |Touch { index, address }| self.labels.field(index, address, 8);
        touches.map(|touch| field(touch).map_or("?".into(), |field| field.expression))
    }
}

#[test]
fn pointers_are_followed_from_current_results_and_witnesses() {
    let types = types();
    let mut run = Run::new(&types);
    run.load(GS_BASE.wrapping_add(address_of("current_task")), A);
    run.load(A + 16, B);
    let gid = run.load(B + 8, 0);
    run.store(A + 16, C);
    let old_gid = run.load(B + 8, 0);
    let limit = run.load(address_of("sysctl_limit"), 5);
    assert_eq!(
        run.names([gid, old_gid, limit]),
        ["current->cred->gid", "cred->gid", "sysctl_limit"]
    );

    let mut run = Run::new(&types);
    run.call("fdget", 3, A | 1);
    run.load(A + 8, B);
    let private = run.load(B, 0);
    assert_eq!(run.names([private]), ["?"]);
    run.load(A, address_of("socket_file_ops"));
    run.load(A + 16, C);
    let per_cpu = 0x3000_0000_1000;
    run.load(C + 16, per_cpu);
    let writes = run.store(GS_BASE.wrapping_add(per_cpu + 8), 1);
    assert_eq!(run.names([private, writes]), ["socket->state", "counts->writes"]);

    let bits = |mask| run.labels.bits(run.index, C + 8, 1, mask).unwrap();
    assert_eq!([0x20, 0x21].map(|mask| bits(mask).name), ["inode.b", "inode.a|b"]);
    assert_eq!(
        (bits(0x20).align(0x25), bits(0x20).is_whole, bits(0xf0).is_whole),
        (2, false, true)
    );
}

#[test]
fn hindsight_reaches_back_to_the_allocation_and_a_free_ends_it() {
    let types = types();
    let mut run = Run::new(&types);
    let before = run.load(A + 8, 0);
    run.call("__kmalloc", 16, A);
    run.call("take_base", A, 0);
    let owner = run.load(A + 8, B);
    let uid = run.load(B, 0);
    assert_eq!(run.names([owner, uid]), ["?", "?"]);
    run.call("take_derived", A, 0);
    run.call("kfree", A, 0);
    let after = run.store(A + 8, 0);
    assert_eq!(run.names([before, owner, uid, after]), ["?", "derived->owner", "cred->uid", "?"]);
    run.call("take_cred", A, 0);
    run.call("__kmalloc", 32, A - 16);
    let reused = run.store(A + 8, 0);
    assert_eq!(run.names([owner, reused]), ["derived->owner", "?"]);
}

#[test]
fn the_stack_and_buffers_keep_a_label_only_until_they_may_be_reused() {
    let types = types();
    let (mut run, local) = (Run::new(&types), STACK - 0x80);
    run.enter("plain", 0);
    let earlier = run.store(local, 0);
    run.enter("take_cred", local);
    let filled = run.store(local, 1);
    run.leave(0);
    let read = run.load(local, 1);
    let reused = run.store(local, 2);
    run.call("take_cred", local, 0);
    run.leave(0);
    run.enter("plain", 0);
    let popped = run.load(local, 2);
    let names = run.names([earlier, filled, read, reused, popped]);
    assert_eq!(names, ["?", "cred->uid", "cred->uid", "?", "?"]);

    run.call("take_packet", A, 0);
    run.enter("take_socket", A + 16);
    let (cast, len) = (run.load(A + 16, 0), run.load(A + 8, 0));
    run.leave(0);
    let buffer = run.store(A + 16, 0);
    assert_eq!(run.names([cast, len, buffer]), ["socket->state", "packet->len", "packet->cb"]);
}

#[test]
fn what_is_not_certain_has_no_name() {
    let types = types();
    let mut run = Run::new(&types);
    run.call("take_cred.isra.0", A, 0);
    run.call("twice", A, 0);
    run.call("take_cred", A + 1, 0);
    let unknown = run.load(A + 8, 0);
    assert_eq!(run.names([unknown]), ["?"]);

    // It may be the first of `layers` as well as `dying.gid`.
    run.call("take_domain", C + 0x1000, 0);
    let layer = run.load(C + 0x1008, 0);
    assert_eq!(run.names([layer]), ["?"]);

    // An empty queue points to itself as if it were a packet.
    run.call("take_queue", A, 0);
    run.load(A + 8, A + 8);
    let length = run.load(A + 16, 0);
    assert_eq!(run.names([length]), ["queue->length"]);

    // So does its last packet, and only a later call tells.
    run.call("take_packet", B, 0);
    run.load(B, C + 8);
    let length = run.load(C + 16, 0);
    run.call("take_queue", C, 0);
    assert_eq!(run.names([length]), ["queue->length"]);
}

#[test]
fn a_list_is_followed_from_its_head_and_ends_there() {
    let types = types();
    let (mut run, head, link) = (Run::new(&types), 8, 24);
    run.call("take_mount", A, 0);
    run.load(A + head, B + link);
    run.load(B + link, C + link);
    run.load(C + link, A + head);
    let counts = [A, B, C].map(|mount| run.load(mount + 40, 0));
    let before_head = run.load(A + head - link, 0);
    assert_eq!(run.names(counts), ["mount->mnt_count"; 3]);
    assert_eq!(run.names([before_head]), ["?"]);

    // Without the head, a neighbour may be the head.
    let mut run = Run::new(&types);
    run.call("take_mount", B, 0);
    run.load(B + link, A + head);
    let count = run.load(A + head - link + 40, 0);
    assert_eq!(run.names([count]), ["?"]);
}

/// `cmp (%rbx,%rax,8),%rcx`
const LOAD_WORD: &[u8] = &[0x48, 0x3b, 0x0c, 0xc3];
/// `cmp 8(%rbx,%rax),%rcx`
const LOAD_MEMBER: &[u8] = &[0x48, 0x3b, 0x4c, 0x03, 0x08];
/// `cmp (%rax),%rcx`
const LOAD_FIRST: &[u8] = &[0x48, 0x3b, 0x08];
/// `shl $4,%rax`
const TIMES_16: &[u8] = &[0x48, 0xc1, 0xe0, 0x04];
/// `add $16,%rax`
const ADD_16: &[u8] = &[0x48, 0x83, 0xc0, 0x10];

#[test]
fn words_of_an_array_are_named_by_its_pointer_and_a_bucket_leads_to_its_entries() {
    let types = types();
    let mut run = Run::new(&types);
    run.call("take_net", A, 0);
    run.load(A, B);
    (*run.register(Register::RBX), *run.register(Register::RAX)) = (B, 37);
    let bucket = run.load_by(LOAD_WORD, B + 37 * 8, C + 8);
    let entry = run.load(C, 0);
    assert_eq!(run.names([bucket, entry]), ["net->dev_name_head[37]", "netdev_name_node->flags"]);

    let mut run = Run::new(&types);
    run.call("take_net", A, 0);
    run.load(A + 16, B);
    (*run.register(Register::RBX), *run.register(Register::RAX)) = (B, 3);
    let id = run.load_by(LOAD_WORD, B + 24, 0);
    run.store(A + 16, B + 8);
    let moved = run.load_by(LOAD_WORD, B + 24, 0);
    run.call("take_ring", C, 0);
    (*run.register(Register::RBX), *run.register(Register::RAX)) = (C, 3);
    let slot = run.load_by(LOAD_WORD, C + 24, 0);
    assert_eq!(run.names([id, moved, slot]), ["net->ids[3]", "?", "ring->slots[2]"]);
}

#[test]
fn structs_of_an_array_need_a_scaled_index_or_a_loop() {
    let types = types();
    let mut run = Run::new(&types);
    run.call("take_cred", B, 0);
    (*run.register(Register::RBX), *run.register(Register::RAX)) = (B, 5);
    run.compute(TIMES_16, 80);
    let indexed = run.load_by(LOAD_MEMBER, B + 88, 0);
    // A length that happens to be a multiple of the size.
    *run.register(Register::RAX) = 160;
    let payload = run.load_by(LOAD_MEMBER, B + 168, 0);
    assert_eq!(run.names([indexed, payload]), ["cred->gid", "?"]);

    *run.register(Register::RAX) = B;
    let rounds = [16, 32].map(|offset| {
        run.compute(ADD_16, B + offset);
        run.load_by(LOAD_FIRST, B + offset, 0)
    });
    assert_eq!(run.names(rounds), ["?", "cred->uid"]);
}
