/* Namespaces and mounts. */
#include <linux/nsfs.h>

#define UNSHARE "ksys_unshare sys_unshare"
#define UMOUNT "path_umount ksys_umount"
#define PIVOT_ROOT "path_pivot_root sys_pivot_root"

static int open_namespace(const char *kind) {
    sprintf(buffer, "/proc/self/ns/%s", kind);
    return MUST(open(buffer, O_RDONLY));
}

CASE(unshare_unknown_flag, EINVAL, "check_unshare_flags " UNSHARE, "arg1") { FAIL(unshare, CLONE_PTRACE); }

CASE(unshare_unprivileged, EPERM, "unshare_nsproxy_namespaces", NO_CAPABILITY) {
    become_nobody();
    FAIL(unshare, CLONE_NEWNET);
}

CASE(unshare_user_with_threads, EINVAL, "check_unshare_flags " UNSHARE,
     "task_struct.thread_node|signal_struct.thread_head|list_head.next") {
    start_thread(sleep_forever, NULL);
    FAIL(unshare, CLONE_NEWUSER);
}

CASE(nest_without_mapping, EPERM, "create_user_ns", "uid_gid_map.nr_extents") {
    MUST(unshare(CLONE_NEWUSER));
    FAIL(unshare, CLONE_NEWUSER);
}

CASE(out_of_uts_namespaces, ENOSPC, "clone_uts_ns copy_utsname", "user_namespace.ucount_max") {
    MUST(unshare(CLONE_NEWUSER));
    write_text("/proc/sys/user/max_uts_namespaces", "0");
    FAIL(unshare, CLONE_NEWUTS);
}

CASE(map_users_twice, EPERM, "map_write", "uid_gid_map.nr_extents") {
    MUST(unshare(CLONE_NEWUSER));
    write_text("/proc/self/uid_map", "0 0 1");
    FAIL(write, MUST(open("/proc/self/uid_map", O_WRONLY)), "0 0 1", 5);
}

CASE(become_unmapped_user, EINVAL, "__sys_setuid", "uid_gid_map.nr_extents") {
    MUST(unshare(CLONE_NEWUSER));
    FAIL(setuid, 1000);
}

CASE(set_groups_without_mapping, EPERM, "sys_setgroups", "uid_gid_map.nr_extents") {
    MUST(unshare(CLONE_NEWUSER));
    FAIL(setgroups, 0);
}

CASE(name_host_from_inner_namespace, EPERM, "sys_sethostname", "user_namespace.level") {
    MUST(unshare(CLONE_NEWUSER));
    FAIL(sethostname, "inner", 5);
}

CASE(enter_other_kind, EINVAL, "sys_setns", "arg2 ns_common.ns_type") { FAIL(setns, open_namespace("uts"), CLONE_NEWNET); }

CASE(enter_own_user_namespace, EINVAL, "userns_install", "cred.user_ns") { FAIL(setns, open_namespace("user")); }

CASE(enter_unprivileged, EPERM, "utsns_install", NO_CAPABILITY) {
    int namespace = open_namespace("uts");
    become_nobody();
    FAIL(setns, namespace);
}

CASE(owner_of_first_user_namespace, EPERM, "ns_get_owner", "user_namespace.parent") {
    FAIL(ioctl, open_namespace("user"), NS_GET_USERNS);
}

CASE(clone_mounts_and_share_root, EINVAL, "copy_process", "arg1") { FAIL(clone, CLONE_NEWNS | CLONE_FS); }

CASE(chroot_unprivileged, EPERM, "sys_chroot", NO_CAPABILITY) {
    become_nobody();
    FAIL(chroot, ".");
}

/* Mounts */

CASE(mount_unprivileged, EPERM, "path_mount", NO_CAPABILITY) {
    become_nobody();
    FAIL(mount, "none", ".", "tmpfs");
}

CASE(mount_without_type, EINVAL, "do_new_mount path_mount", "arg3") { FAIL(mount, "none", "."); }

CASE(bind_directory_onto_file, ENOTDIR, "graft_tree", "dentry.d_flags") { FAIL(mount, ".", make_file("file", 0666), 0, MS_BIND); }

CASE(share_plain_directory, EINVAL, "do_change_type path_mount", "vfsmount.mnt_root") { FAIL(mount, 0, ".", 0, MS_SHARED); }

CASE(remount_read_only_while_written, EBUSY, "mnt_hold_writers mnt_make_readonly change_mount_ro_state do_reconfigure_mnt path_mount",
     "mnt_pcp.mnt_writers") {
    MUST(chdir(mount_tmpfs("volume", 0, NULL)));
    open_file(O_WRONLY);
    FAIL(mount, 0, ".", 0, MS_REMOUNT | MS_BIND | MS_RDONLY);
}

CASE(unmount_plain_directory, EINVAL, "can_umount " UMOUNT, "vfsmount.mnt_root") { FAIL(umount2, "."); }

CASE(unmount_busy, EBUSY, "do_umount " UMOUNT, "mnt_pcp.mnt_count|mnt_pcp.mnt_gets|mnt_pcp.mnt_puts") {
    MUST(open(mount_tmpfs("volume", 0, NULL), O_RDONLY));
    FAIL(umount2, "volume");
}

CASE(unmount_inherited, EINVAL, "can_umount " UMOUNT, "vfsmount.mnt_flags") {
    mount_tmpfs("volume", 0, NULL);
    MUST(unshare(CLONE_NEWUSER | CLONE_NEWNS));
    FAIL(umount2, "volume");
}

/* The first call only marks the mount, with an exchange. */
CASE(expire_for_the_first_time, EAGAIN, "do_umount " UMOUNT, "mount.mnt_expiry_mark") {
    FAIL(umount2, mount_tmpfs("volume", 0, NULL), MNT_EXPIRE);
}

CASE(pivot_to_plain_directory, EINVAL, PIVOT_ROOT, "vfsmount.mnt_root") {
    MUST(unshare(CLONE_NEWNS));
    FAIL(pivot_root, ".", make_directory("old", 0777));
}

CASE(move_mount_below_itself, ELOOP, "do_move_mount", "mount.mnt_parent|path.mnt") {
    mount_tmpfs("volume", 0, NULL);
    FAIL(mount, "volume", make_directory("volume/inner", 0777), NULL, MS_MOVE);
}

CASE(second_pid_namespace, EINVAL, "copy_pid_ns", "nsproxy.pid_ns_for_children|upid.ns") {
    MUST(unshare(CLONE_NEWPID));
    FAIL(unshare, CLONE_NEWPID);
}

CASE(fork_after_init_died, ENOMEM, "alloc_pid copy_process", "pid_namespace.pid_allocated") {
    MUST(unshare(CLONE_NEWPID));
    if (MUST(fork()) == 0) _exit(0);
    MUST(wait(NULL));
    FAIL(fork);
}

CASE(mount_proc_from_inner_namespace, EPERM, "do_new_mount path_mount", NO_CAPABILITY "|user_namespace.level|cred.user_ns") {
    make_directory("proc", 0777);
    MUST(unshare(CLONE_NEWUSER | CLONE_NEWNS));
    FAIL(mount, "none", "proc", "proc");
}

CASE(bind_unbindable, EINVAL, "__do_loopback do_loopback path_mount", "mount.mnt_t_flags|vfsmount.mnt_flags") {
    MUST(mount(NULL, mount_tmpfs("volume", 0, NULL), NULL, MS_UNBINDABLE, NULL));
    FAIL(mount, "volume", make_directory("copy", 0777), NULL, MS_BIND);
}

CASE(unknown_file_system, ENODEV, "sys_fsopen", "user|file_system_type.name|file_system_type.list|global:file_systems") { FAIL(fsopen, "absentfs"); }

CASE(bind_own_mount_namespace, EINVAL, "do_loopback path_mount", "ns_common.ns_id") {
    FAIL(mount, "/proc/self/ns/mnt", make_file("saved", 0644), NULL, MS_BIND, NULL);
}
