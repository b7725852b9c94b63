// The requests that the module priced.c takes as ioctls on /proc/priced.
#define REQUESTS(X) \
    X(nothing) X(atomics) X(fences) X(serializing) X(irqs_off) X(popf) X(indirect_calls) \
    X(user_copies) X(fault) X(locks) X(named_locks) X(allocations) X(slab) \
    X(code_lines) X(data_lines) X(publish) X(consume) \
    X(gains_atomic) X(gains_work) X(gains_slow_calls)

// Clear of the numbers that the kernel handles itself.
#define AS_NUMBER(name) REQUEST_##name,
enum { BEFORE_REQUESTS = 0x7000, REQUESTS(AS_NUMBER) };
