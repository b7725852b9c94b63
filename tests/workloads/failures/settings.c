/* Writes to /proc and to control groups, where text is parsed first, and the calls that configure a mount. */
#include <linux/mount.h>
#include <linux/sched.h>

static void fail_writing(const char *path, const char *text) {
    FAIL(write, MUST(open(path, O_WRONLY)), text, strlen(text));
}

/* Moves this process to a new group, named after it, below the root. */
static void enter_group(const char *controller) {
    MUST(mount("none", make_directory("groups", 0777), "cgroup2", 0, NULL));
    write_text("groups/cgroup.subtree_control", controller);
    snprintf(buffer, PAGE, "groups/%d", getpid());
    MUST(chdir(make_directory(buffer, 0777)));
    write_text("cgroup.procs", "0");
}

CASE(setting_above_its_range, EINVAL, "proc_int_conv do_proc_int_conv_minmax", "user") {
    fail_writing("/proc/sys/vm/swappiness", "900");
}

CASE(oom_score_lowered_unprivileged, EACCES, "__set_oom_adj", "signal_struct.oom_score_adj_min " NO_CAPABILITY) {
    int file = MUST(open("/proc/self/oom_score_adj", O_WRONLY));
    become_nobody();
    FAIL(write, file, "-500", 4);
}

CASE(group_map_before_denying, EPERM, "map_write", "user_namespace.flags|" NO_CAPABILITY) {
    MUST(unshare(CLONE_NEWUSER));
    fail_writing("/proc/self/gid_map", "0 0 1");
}

CASE(clock_offset_after_first_task, EACCES, "proc_timens_set_offset", "time_namespace.frozen_offsets") {
    MUST(unshare(0x80 /* CLONE_NEWTIME */));
    start_child();
    fail_writing("/proc/self/timens_offsets", "monotonic 5 0");
}

CASE(fork_past_group_limit, EAGAIN, "pids_try_charge pids_can_fork", "pids_cgroup.limit") {
    enter_group("+pids");
    write_text("pids.max", "1");
    FAIL(fork);
}

CASE(group_too_deep, EAGAIN, "cgroup_mkdir", "cgroup.max_depth") {
    enter_group("+pids");
    write_text("cgroup.max.depth", "0");
    FAIL(mkdir, "inner", 0777);
}

CASE(controller_beside_processes, EBUSY, "cgroup_vet_subtree_control_enable cgroup_subtree_control_write", "cgroup_subsys_state.nr_populated_csets|cgroup.nr_populated_csets") {
    enter_group("+memory");
    fail_writing("cgroup.subtree_control", "+memory");
}

CASE(mount_before_creating, EINVAL, "sys_fsmount", "fs_context.root") { FAIL(fsmount, MUST(syscall(SYS_fsopen, "tmpfs", 0))); }

CASE(create_file_system_twice, EBUSY, "vfs_cmd_create vfs_fsconfig_locked sys_fsconfig", "fs_context.phase") {
    int context = MUST(syscall(SYS_fsopen, "tmpfs", 0));
    MUST(syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
    FAIL(fsconfig, context, FSCONFIG_CMD_CREATE);
}

CASE(shrink_tmpfs_below_use, EINVAL, "shmem_reconfigure", "shmem_sb_info.used_blocks|percpu_counter.count") {
    MUST(write(MUST(creat(strcat(strcpy(buffer, mount_tmpfs("volume", 0, NULL)), "/file"), 0666)), buffer, 4 * PAGE));
    FAIL(mount, NULL, "volume", NULL, MS_REMOUNT, "size=4096");
}

CASE(remove_busy_group, EBUSY, "cgroup_destroy_locked", "css_set.tasks|css_task_iter.task_pos|css_task_iter.cur_task") {
    enter_group("+pids");
    MUST(chdir(".."));
    FAIL(rmdir, buffer + strlen("groups/"));
}

CASE(mkdir_in_sysfs, EPERM, "kernfs_iop_mkdir", "kernfs_root.syscall_ops") { FAIL(mkdir, "/sys/class/new", 0755); }

CASE(map_text_attribute, ENODEV, "kernfs_fop_mmap", "kernfs_node.flags") {
    FAIL(mmap, 0, PAGE, PROT_READ, MAP_SHARED, MUST(open("/sys/class/net/lo/mtu", O_RDONLY)), 0);
}

CASE(second_pressure_trigger, EBUSY, "psi_write psi_memory_write", "seq_file.private") {
    const char trigger[] = "some 150000 2000000";
    int file = MUST(open("/proc/pressure/memory", O_RDWR));
    MUST(write(file, trigger, sizeof trigger));
    FAIL(write, file, trigger, sizeof trigger);
}

CASE(clone_into_plain_directory, EBADF, "css_tryget_online_from_dir", "super_block.s_type") {
    struct clone_args arguments = {CLONE_INTO_CGROUP, .exit_signal = SIGCHLD};
    arguments.cgroup = MUST(open(make_directory("directory", 0777), O_RDONLY));
    FAIL(clone3, &arguments, sizeof arguments);
}
