// A kernel module with a known number of each item of the ledger. Each request runs one function.
// It needs no kernel headers: tests/cost/module.rs takes the few layouts from a module of Debian's.
#include "priced.h"

#define REQUEST(name) __attribute__((noipa)) static void priced_##name(char *user)
#define SECTION(name) __attribute__((section(name), used))
#define GFP_KERNEL 0xcc0

void _raw_spin_lock(void *), _raw_spin_unlock(void *), _raw_spin_lock_irq(void *);
void _raw_spin_unlock_irq(void *), _raw_spin_unlock_irqrestore(void *, long);
long _raw_spin_lock_irqsave(void *);
int _raw_spin_trylock(void *);
void _raw_read_lock(void *), _raw_read_unlock(void *);
void mutex_lock(void *), mutex_unlock(void *), down_write(void *), up_write(void *);
void rtnl_lock(void), rtnl_unlock(void), put_unused_fd(int);
int get_unused_fd_flags(int);
void *__kmalloc_noprof(long, int), *kmemdup_noprof(const void *, long, int), *vmalloc_noprof(long);
long get_free_pages_noprof(int, int);
void kfree(void *), vfree(void *), free_pages(long, int);
void *__kmem_cache_create_args(const char *, int, void *, int), kmem_cache_destroy(void *);
void *kmem_cache_alloc_noprof(void *, int), kmem_cache_free(void *, void *);
long _copy_from_user(void *, const void *, long), _copy_to_user(void *, const void *, long);
void *proc_create(const char *, short, void *, const void *), proc_remove(void *);

// All zeros is an unlocked lock of any kind, as long as nobody has to wait for it.
static long outer_lock[8], inner_lock[8], reader_lock[8], big_mutex[8], big_rwsem[8];
static long counter;
static void *cache;
static volatile char table[16][64] __attribute__((aligned(64)));
static volatile char mailbox[64] __attribute__((aligned(64)));

static inline void spin(long rounds) {
    asm volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

REQUEST(nothing) {}

// 3 + 1 + 1. A kernel on one CPU may turn a lock prefix into `ds`, as in the third.
REQUEST(atomics) {
    long value = 0;
    for (volatile int round = 0; round < 3; round++)
        asm volatile("lock incq %0" : "+m"(counter));
    asm volatile("xchg %0, %1" : "+r"(value), "+m"(counter));
    asm volatile(".byte 0x3e; xadd %0, %1" : "+r"(value), "+m"(counter));
    // None of these is locked.
    asm volatile("xchg %%rax, %%rdx; cmpxchg %%rdx, %0; incq %0" : "+m"(counter) : : "rax", "rdx");
}

// 4, of which the last is a locked instruction too.
REQUEST(fences) {
    asm volatile("mfence; lfence; sfence; lock addl $0, -4(%rsp)");
}

// 2. Reading a control register doesn't serialize.
REQUEST(serializing) {
    asm volatile("xor %%eax, %%eax; cpuid" : : : "rax", "rbx", "rcx", "rdx");
    asm volatile("mov %%cr0, %%rax; invlpg %0" : : "m"(counter) : "rax");
}

// 2 sections. The first is 202 instructions long, and the second has another nested in it.
REQUEST(irqs_off) {
    asm volatile("cli; mov $100, %%eax; 1: dec %%eax; jnz 1b; sti" : : : "rax");
    _raw_spin_lock_irq(outer_lock);
    _raw_spin_unlock_irqrestore(inner_lock, _raw_spin_lock_irqsave(inner_lock));
    _raw_spin_unlock_irq(outer_lock);
}

// 2 sections, of 8 and 2 instructions, as kernels before 5.12 end them.
REQUEST(popf) {
    asm volatile("pushf; pop %%rax; cli; pushf; pop %%rdx; cli; push %%rdx; popf; nop; push %%rax; popf;"
                 "pushf; pop %%rax; cli; push %%rax; popf" : : : "rax", "rdx");
}

__attribute__((noipa)) static void callee(void) {}
static void (*volatile pointer)(void) = callee;

__attribute__((noipa)) static void jumps_on(void) {
    pointer();
}

// 4: through a thunk, bare, and a tail call of each kind. A jump within a function is none.
REQUEST(indirect_calls) {
    pointer();
    asm volatile("call *%0" : : "r"(pointer));
    jumps_on();
    asm volatile("lea 1f(%%rip), %%rax; jmp *%%rax; 1: endbr64" : : : "rax");
    asm volatile("call 1f; jmp 2f; 1: jmp *%0; 2:" : : "r"(pointer));
}

// 3, of which one is inlined.
REQUEST(user_copies) {
    char bytes[32];
    _copy_from_user(bytes, user, sizeof bytes);
    _copy_to_user(user, bytes, sizeof bytes);
    asm volatile("stac; movb $1, %0; clac" : "=m"(*user));
}

// The second page of the buffer is not there yet.
REQUEST(fault) {
    _copy_to_user(user + 4096, outer_lock, 8);
}

// 6.
REQUEST(locks) {
    mutex_lock(big_mutex);
    down_write(big_rwsem);
    for (volatile int round = 0; round < 2; round++) {
        _raw_spin_lock(outer_lock);
        _raw_spin_unlock(outer_lock);
    }
    if (_raw_spin_trylock(inner_lock))
        _raw_spin_unlock(inner_lock);
    _raw_read_lock(reader_lock);
    _raw_read_unlock(reader_lock);
    up_write(big_rwsem);
    mutex_unlock(big_mutex);
}

// A global mutex, and twice a spinlock in the task's table of descriptors.
REQUEST(named_locks) {
    rtnl_lock();
    put_unused_fd(get_unused_fd_flags(0));
    rtnl_unlock();
}

// 4 of each, with 100 + 24 + 8,192 + 20,000 bytes. vmalloc calls the other allocators.
REQUEST(allocations) {
    kfree(__kmalloc_noprof(100, GFP_KERNEL));
    kfree(kmemdup_noprof(outer_lock, 24, GFP_KERNEL));
    free_pages(get_free_pages_noprof(GFP_KERNEL, 1), 1);
    vfree(vmalloc_noprof(20000));
    kfree(0);
}

// 72 bytes.
REQUEST(slab) {
    kmem_cache_free(cache, kmem_cache_alloc_noprof(cache, GFP_KERNEL));
}

// 12 lines on 3 pages of its own: the first, ten that run twice, and that of the return.
__attribute__((aligned(4096))) REQUEST(code_lines) {
    asm volatile("mov $2, %%eax; jmp 1f; .balign 4096; .skip 4096 - 320, 0xcc;"
                 "1: .skip 640 - 8, 0x90; dec %%eax; jnz 1b; ret; .balign 4096" : : : "rax");
}

// 5 lines of the table are read and 3 written. The last store lies across two.
REQUEST(data_lines) {
    for (int line = 0; line < 5; line++)
        (void)table[line][0], (void)table[line][63];
    table[8][0] = 1;
    asm volatile("movq $1, %0" : "=m"(table[10][60]));
}

REQUEST(publish) {
    mailbox[0] = 1;
}

REQUEST(consume) {
    (void)mailbox[8];
}

// The next three do the same work in every call. The patched build adds to each.
REQUEST(gains_atomic) {
    spin(1000);
#ifdef PATCHED
    asm volatile("lock incq %0" : "+m"(counter));
#endif
}

__attribute__((noipa)) static void added_work(void) {
    spin(60);
}

REQUEST(gains_work) {
    spin(1000);
#ifdef PATCHED
    added_work();
#endif
}

__attribute__((noipa)) static void slow_path(void) {
    spin(10000);
}

REQUEST(gains_slow_calls) {
    spin(1000);
#ifdef PATCHED
    if (++counter % 5 == 0)
        slow_path();
#endif
}

static long priced_ioctl(void *file, unsigned request, char *user) {
#define SERVE(name) if (request == REQUEST_##name) return priced_##name(user), 0;
    REQUESTS(SERVE)
    return -22;
}

// struct proc_ops, whose ninth word is proc_ioctl.
static void *const operations[16] = {[8] = priced_ioctl};
static void *entry;

int init_module(void) {
    // A constructor keeps the cache from being merged with one of larger objects.
    static void *settings[16] = {[3] = callee};
    cache = __kmem_cache_create_args("priced", 72, settings, 0);
    entry = proc_create("priced", 0444, 0, operations);
    return entry ? 0 : -12;
}

void cleanup_module(void) {
    proc_remove(entry);
    kmem_cache_destroy(cache);
}

// struct module.
SECTION(".gnu.linkonce.this_module") __attribute__((aligned(64))) struct {
    char before_name[NAME_AT], name[INIT_AT - NAME_AT];
    void *init;
    char before_exit[EXIT_AT - INIT_AT - 8];
    void *exit;
    char rest[MODULE_SIZE - EXIT_AT - 8];
} __this_module = {.name = "priced", .init = init_module, .exit = cleanup_module};

SECTION(".modinfo") static const char information[] =
    "name=priced\0license=Dual MIT/GPL\0retpoline=Y\0vermagic=" VERMAGIC;
