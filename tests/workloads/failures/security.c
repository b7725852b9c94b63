/* Refusals by security modules and by the kernel's hardening switches. */
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>

#define LANDLOCK_LAYERS "layer_masks.layers|landlock_domain.handled_masks|access_masks.fs|rb_root.rb_node|layer_mask.access"

static int landlock_ruleset(uint64_t handled) {
    struct landlock_ruleset_attr rules = {.handled_access_fs = handled};
    return MUST(syscall(SYS_landlock_create_ruleset, &rules, sizeof rules, 0));
}

CASE(landlock_forbids_reading, EACCES, "hook_file_open", LANDLOCK_LAYERS) {
    make_file("file", 0666);
    MUST(syscall(SYS_landlock_restrict_self, landlock_ruleset(LANDLOCK_ACCESS_FS_READ_FILE), 0));
    FAIL(openat, AT_FDCWD, "file");
}

CASE(landlock_without_no_new_privs, EPERM, "sys_landlock_restrict_self", "task_struct.atomic_flags " NO_CAPABILITY) {
    become_nobody();
    FAIL(landlock_restrict_self, landlock_ruleset(LANDLOCK_ACCESS_FS_READ_FILE));
}

CASE(seccomp_without_no_new_privs, EACCES, "seccomp_prepare_filter seccomp_prepare_user_filter seccomp_set_mode_filter do_seccomp",
     "task_struct.atomic_flags " NO_CAPABILITY) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    become_nobody();
    FAIL(seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){1, &allow});
}

CASE(yama_forbids_tracing, EPERM, "yama_ptrace_access_check", "global:ptrace_scope|" NO_CAPABILITY) {
    write_text("/proc/sys/kernel/yama/ptrace_scope", "2");
    become_nobody();
    MUST(prctl(PR_SET_DUMPABLE, 1));
    FAIL(ptrace, PTRACE_SEIZE, start_child());
}

CASE(map_page_zero, EPERM, "cap_capable_helper cap_capable cap_mmap_addr", NO_CAPABILITY) {
    become_nobody();
    FAIL(mmap, 0, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
}

CASE(drop_bounding_capability, EPERM, "cap_prctl_drop cap_task_prctl", NO_CAPABILITY) {
    become_nobody();
    FAIL(prctl, PR_CAPBSET_DROP, 0);
}

CASE(follow_protected_link, EACCES, "may_follow_link pick_link", "inode.i_uid|nameidata.dir_mode|nameidata.dir_vfsuid") {
    write_text("/proc/sys/fs/protected_symlinks", "1");
    MUST(chmod(".", 01777));
    MUST(symlink(".", "link"));
    MUST(lchown("link", NOBODY, NOBODY));
    FAIL(openat, AT_FDCWD, "link");
}

CASE(link_protected_file, EPERM, "may_linkat", "inode.i_uid|inode.i_mode|" NO_CAPABILITY) {
    write_text("/proc/sys/fs/protected_hardlinks", "1");
    make_file("file", 0600);
    become_nobody();
    FAIL(link, "file", "link");
}

CASE(filter_without_return, EINVAL, "bpf_check_classic bpf_prepare_filter", "user") {
    struct sock_filter load = BPF_STMT(BPF_LD | BPF_IMM, 0);
    FAIL(setsockopt, udp_socket(), SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &load}, sizeof(struct sock_fprog));
}

CASE(read_memory_of_undumpable, EPERM, "process_vm_rw_core process_vm_rw", "" NO_CAPABILITY) {
    become_nobody();
    struct iovec memory = {buffer, 1};
    FAIL(process_vm_readv, start_child(), &memory, 1, &memory, 1);
}

CASE(write_and_execute_denied, EACCES, "do_mprotect_pkey", "mm_struct.flags") {
    MUST(prctl(65 /* PR_SET_MDWE */, 1, 0, 0, 0));
    FAIL(mprotect, buffer, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
}

CASE(keep_capabilities_locked, EPERM, "cap_task_prctl", "cred.securebits") {
    MUST(prctl(PR_SET_SECUREBITS, 1 << 5 /* SECBIT_KEEP_CAPS_LOCKED */));
    FAIL(prctl, PR_SET_KEEPCAPS, 1);
}

CASE(gain_dropped_capability, EPERM, "cap_capset", "cred.cap_permitted") {
    become_nobody();
    FAIL(capset, &(uint32_t[]){0x20080522, 0}, &(uint32_t[6]){0, 1});
}
