/* BPF maps and programs. */
#include <linux/bpf.h>

#define SYS_BPF "__sys_bpf sys_bpf"
#define MAP_CREATE "map_create_alloc map_create " SYS_BPF

/* It is static because the kernel wants zeros in every byte that a command doesn't use. */
static union bpf_attr bpf_attributes;

static void fail_bpf(int command) {
    FAIL(bpf, command, &bpf_attributes, sizeof bpf_attributes);
}

static void run_bpf(int command) {
    MUST(syscall(SYS_bpf, command, &bpf_attributes, sizeof bpf_attributes));
}

static void describe_map(int type, int key_size, int value_size, int entries) {
    bpf_attributes.map_type = type;
    bpf_attributes.key_size = key_size;
    bpf_attributes.value_size = value_size;
    bpf_attributes.max_entries = entries;
}

/* Makes a map with room for one value, at which the next commands are aimed. */
static void use_map(int type, int flags) {
    describe_map(type, type == BPF_MAP_TYPE_QUEUE ? 0 : 4, 4, 1);
    bpf_attributes.map_flags = flags;
    int map = MUST(syscall(SYS_bpf, BPF_MAP_CREATE, &bpf_attributes, sizeof bpf_attributes));
    memset(&bpf_attributes, 0, sizeof bpf_attributes);
    bpf_attributes.map_fd = map;
}

static void use_key(uint32_t key) {
    static uint32_t stored;
    stored = key;
    bpf_attributes.key = (uintptr_t)&stored;
    bpf_attributes.value = (uintptr_t)buffer;
}

static void describe_program(const struct bpf_insn *instructions, int count) {
    bpf_attributes.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    bpf_attributes.insns = (uintptr_t)instructions;
    bpf_attributes.insn_cnt = count;
    bpf_attributes.license = (uintptr_t) "MIT";
}

CASE(bpf_unknown_command, EINVAL, SYS_BPF, "arg1") { fail_bpf(1000); }

CASE(bpf_attributes_from_the_future, E2BIG, "bpf_check_uarg_tail_zero " SYS_BPF, "user") {
    buffer[1000] = 1;
    FAIL(bpf, BPF_MAP_CREATE, buffer, 1024);
}

CASE(bpf_unknown_map_type, EINVAL, MAP_CREATE, "user") {
    describe_map(500, 4, 4, 1);
    fail_bpf(BPF_MAP_CREATE);
}

CASE(bpf_array_with_wide_key, EINVAL, "array_map_alloc_check", "user") {
    describe_map(BPF_MAP_TYPE_ARRAY, 8, 4, 1);
    fail_bpf(BPF_MAP_CREATE);
}

CASE(bpf_ring_of_odd_size, EINVAL, "ringbuf_map_alloc", "user") {
    describe_map(BPF_MAP_TYPE_RINGBUF, 0, 0, 3 * PAGE);
    fail_bpf(BPF_MAP_CREATE);
}

CASE(bpf_unprivileged, EPERM, MAP_CREATE, NO_CAPABILITY) {
    become_nobody();
    describe_map(BPF_MAP_TYPE_QUEUE, 0, 4, 1);
    fail_bpf(BPF_MAP_CREATE);
}

CASE(bpf_lookup_in_pipe, EINVAL, "__bpf_map_get map_lookup_elem " SYS_BPF, "file.f_op") {
    bpf_attributes.map_fd = make_pipe(0).reader;
    fail_bpf(BPF_MAP_LOOKUP_ELEM);
}

CASE(bpf_lookup_write_only, EPERM, "map_lookup_elem " SYS_BPF, "file.f_mode") {
    use_map(BPF_MAP_TYPE_ARRAY, BPF_F_WRONLY);
    use_key(0);
    fail_bpf(BPF_MAP_LOOKUP_ELEM);
}

CASE(bpf_lookup_beyond_array, ENOENT, "bpf_map_copy_value", "user bpf_map.max_entries") {
    use_map(BPF_MAP_TYPE_ARRAY, 0);
    use_key(5);
    fail_bpf(BPF_MAP_LOOKUP_ELEM);
}

CASE(bpf_update_beyond_array, E2BIG, "array_map_update_elem", "user bpf_map.max_entries") {
    use_map(BPF_MAP_TYPE_ARRAY, 0);
    use_key(5);
    fail_bpf(BPF_MAP_UPDATE_ELEM);
}

CASE(bpf_insert_existing_key, EEXIST, "check_flags htab_map_update_elem", "user") {
    use_map(BPF_MAP_TYPE_HASH, 0);
    use_key(1);
    bpf_attributes.flags = BPF_NOEXIST;
    run_bpf(BPF_MAP_UPDATE_ELEM);
    fail_bpf(BPF_MAP_UPDATE_ELEM);
}

CASE(bpf_hash_full, E2BIG, "alloc_htab_elem", "pcpu_freelist_head.first") {
    use_map(BPF_MAP_TYPE_HASH, 0);
    use_key(1);
    run_bpf(BPF_MAP_UPDATE_ELEM);
    use_key(2);
    fail_bpf(BPF_MAP_UPDATE_ELEM);
}

CASE(bpf_queue_empty, ENOENT, "__queue_map_get queue_map_peek_elem", "bpf_queue_stack.head bpf_queue_stack.tail") {
    use_map(BPF_MAP_TYPE_QUEUE, 0);
    bpf_attributes.value = (uintptr_t)buffer;
    fail_bpf(BPF_MAP_LOOKUP_ELEM);
}

CASE(bpf_freeze_twice, EPERM, "map_freeze " SYS_BPF, "bpf_map.frozen") {
    use_map(BPF_MAP_TYPE_ARRAY, 0);
    run_bpf(BPF_MAP_FREEZE);
    fail_bpf(BPF_MAP_FREEZE);
}

CASE(bpf_empty_program, E2BIG, "bpf_prog_load", "user") {
    describe_program(NULL, 0);
    fail_bpf(BPF_PROG_LOAD);
}

CASE(bpf_program_without_result, EACCES, "check_reg_arg check_alu_op", "bpf_reg_state.type") {
    static const struct bpf_insn leave = {.code = BPF_JMP | BPF_EXIT};
    describe_program(&leave, 1);
    fail_bpf(BPF_PROG_LOAD);
}

static long load_program(int type, const struct bpf_insn *code, int length, const char *licence) {
    static union bpf_attr load;
    load = (union bpf_attr){.prog_type = type, .insns = (uintptr_t)code, .insn_cnt = length, .license = (uintptr_t)licence};
    return (long)&load;
}

CASE(bpf_writes_frame_pointer, EACCES, "check_reg_arg check_alu_op", "user") {
    struct bpf_insn code[] = {{BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_10}, {BPF_JMP | BPF_EXIT}};
    FAIL(bpf, BPF_PROG_LOAD, load_program(BPF_PROG_TYPE_SOCKET_FILTER, code, 2, "GPL"), sizeof(union bpf_attr));
}

CASE(bpf_helper_needs_licence, EINVAL, "check_helper_call", "bpf_prog.gpl_compatible bpf_func_proto.gpl_only") {
    struct bpf_insn code[] = {{BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_current_task}, {BPF_JMP | BPF_EXIT}};
    FAIL(bpf, BPF_PROG_LOAD, load_program(BPF_PROG_TYPE_SOCKET_FILTER, code, 2, "none"), sizeof(union bpf_attr));
}

CASE(bpf_prefix_too_long, EINVAL, "trie_update_elem", "user lpm_trie.max_prefixlen") {
    describe_map(BPF_MAP_TYPE_LPM_TRIE, 8, 4, 1);
    bpf_attributes.map_flags = BPF_F_NO_PREALLOC;
    int map = MUST(syscall(SYS_bpf, BPF_MAP_CREATE, &bpf_attributes, sizeof bpf_attributes));
    memset(&bpf_attributes, 0, sizeof bpf_attributes);
    bpf_attributes.map_fd = map;
    use_key(40);
    fail_bpf(BPF_MAP_UPDATE_ELEM);
}

CASE(bpf_lookup_absent_key, ENOENT, "bpf_map_copy_value", "user|bucket.head|bpf_htab.buckets|htab_elem.hash") {
    use_map(BPF_MAP_TYPE_HASH, 0);
    use_key(1);
    fail_bpf(BPF_MAP_LOOKUP_ELEM);
}

CASE(bpf_map_id_absent, ENOENT, "bpf_map_get_fd_by_id " SYS_BPF, "user|global:map_idr|xarray.xa_head") {
    bpf_attributes.map_id = 99999;
    fail_bpf(BPF_MAP_GET_FD_BY_ID);
}
