// A kernel module whose data is known at every step, for debugging with gdb. It needs no kernel headers.
// The tests find its lines by the comments at their ends.
#define FUNCTION __attribute__((noipa)) static
#define SECTION(name) __attribute__((section(name), used))

void *proc_create(const char *, short, void *, const void *), msleep(unsigned);
long _copy_to_user(void *, const void *, long);
_Bool irq_work_queue(void *);

struct account {
    long balance;
    int fees;
    char untouched[1024];
    long last;
};

static struct account account = {.balance = 100};
static volatile int has_rung, is_waiting, mailbox;

FUNCTION long triangle(long n) {
    if (n == 0)
        return 0;
    volatile long below = triangle(n - 1);
    return below + n;
}

FUNCTION void deposit(struct account *to, long amount) {
    to->balance += amount; // deposits
}

FUNCTION void charge(struct account *from, int fee) {
    from->fees += fee;
    from->balance -= fee; // charges
}

FUNCTION void ring(void *work) {
    has_rung = 1;
}

FUNCTION void await_interrupt(void) {
    // struct irq_work, whose third word is the function.
    static void *work[8] = {[2] = ring};
    irq_work_queue(work);
    while (!has_rung) {}
}

FUNCTION void await_mail(void) {
    is_waiting = 1;
    while (!mailbox)
        msleep(1);
}

static long serve(void *file, unsigned request, long *user) {
    if (request != 0) {
        while (!is_waiting)
            msleep(1);
        mailbox = 42;
        return 0;
    }
    volatile long before = account.balance;
    long sum = triangle(4);                  // sums
    deposit(&account, sum);                  // pays in
    charge(&account, 3);                     // pays out
    _copy_to_user(user, &account, 8);        // faults
    await_interrupt();                       // is interrupted
    await_mail();                            // sleeps
    return account.balance - before;         // returns
}

// struct proc_ops, whose ninth word is proc_ioctl.
static void *const operations[16] = {[8] = serve};

int init_module(void) {
    return proc_create("teller", 0444, 0, operations) ? 0 : -12;
}

// struct module.
SECTION(".gnu.linkonce.this_module") __attribute__((aligned(64))) struct {
    char before_name[NAME_AT], name[INIT_AT - NAME_AT];
    void *init;
    char rest[MODULE_SIZE - INIT_AT - 8];
} __this_module = {.name = "teller", .init = init_module};

SECTION(".modinfo") static const char information[] =
    "name=teller\0license=Dual MIT/GPL\0retpoline=Y\0vermagic=" VERMAGIC;
