/* Calls that look up a path, and those that change a directory or a file's attributes. */
#include <linux/openat2.h>
#include <sys/sysmacros.h>

#define OPEN(...) FAIL(openat, AT_FDCWD, __VA_ARGS__)
#define GETNAME "do_getname getname_flags getname"
#define DO_OPEN "do_open path_openat"
#define MAY_OPEN "may_open " DO_OPEN

static const char *make_link(const char *path, const char *target) {
    MUST(symlink(target, path));
    return path;
}

static void open_how(const char *path, struct open_how how) {
    FAIL(openat2, AT_FDCWD, path, &how, sizeof how);
}

CASE(open_missing, ENOENT, "traverse_mounts handle_mounts step_into_slowpath step_into", "dentry.d_flags|dentry.d_inode") {
    OPEN("absent");
}

CASE(open_empty_path, ENOENT, GETNAME, "user") { OPEN(""); }

CASE(open_unmapped_path, EFAULT, "do_strncpy_from_user strncpy_from_user", "fault") { OPEN(UNMAPPED); }

CASE(open_long_name, ENAMETOOLONG, "simple_lookup", "qstr.len|qstr.hash_len|dentry.d_name|dentry.__d_name|user") {
    OPEN(memset(buffer, 'x', 300));
}

CASE(open_below_file, ENOTDIR, "link_path_walk", "dentry.d_flags") {
    make_file("file", 0666);
    OPEN("file/below");
}

CASE(open_file_as_directory, ENOTDIR, DO_OPEN, "dentry.d_flags") { OPEN(make_file("file", 0666), O_DIRECTORY); }

CASE(open_directory_for_writing, EISDIR, MAY_OPEN, "inode.i_mode") { OPEN(".", O_WRONLY); }

CASE(create_existing, EEXIST, DO_OPEN, "arg3|file.f_mode") { OPEN(make_file("file", 0666), O_CREAT | O_EXCL, 0666); }

CASE(create_directory_by_open, EINVAL, "build_open_flags", "arg3") { OPEN("new", O_CREAT | O_DIRECTORY, 0777); }

CASE(open_link_without_following, ELOOP, MAY_OPEN, "inode.i_mode") { OPEN(make_link("link", "."), O_NOFOLLOW); }

CASE(open_link_loop, ELOOP, "reserve_stack pick_link", "nameidata.total_link_count") { OPEN(make_link("link", "link")); }

CASE(open_private_file, EACCES, "acl_permission_check generic_permission", "inode.i_mode") {
    make_file("file", 0600);
    become_nobody();
    OPEN("file");
}

CASE(search_private_directory, EACCES, "acl_permission_check generic_permission", "inode.i_mode") {
    make_directory("private", 0700);
    become_nobody();
    FAIL(newfstatat, AT_FDCWD, "private/file", buffer);
}

CASE(open_noatime_of_others, EPERM, MAY_OPEN, "inode.i_uid|" NO_CAPABILITY) {
    make_file("file", 0666);
    become_nobody();
    OPEN("file", O_NOATIME);
}

CASE(open_device_on_nodev, EACCES, MAY_OPEN, "vfsmount.mnt_flags") {
    mount_tmpfs("volume", MS_NODEV, NULL);
    MUST(mknod("volume/null", S_IFCHR | 0666, makedev(1, 3)));
    OPEN("volume/null");
}

CASE(open_fifo_without_reader, ENXIO, "fifo_open", "pipe_inode_info.readers") {
    MUST(mkfifo("fifo", 0666));
    OPEN("fifo", O_WRONLY | O_NONBLOCK);
}

CASE(create_on_read_only_mount, EROFS, "mnt_get_write_access mnt_want_write", "vfsmount.mnt_flags|super_block.s_flags") {
    mount_tmpfs("volume", MS_RDONLY, NULL);
    FAIL(mkdir, "volume/new", 0777);
}

CASE(out_of_inodes, ENOSPC, "shmem_reserve_inode __shmem_get_inode", "shmem_sb_info.free_ispace") {
    mount_tmpfs("volume", 0, "nr_inodes=1");
    FAIL(mkdir, "volume/new", 0777);
}

CASE(resolve_without_links, ELOOP, "pick_link", "user|nameidata.flags") {
    open_how(make_link("link", "."), (struct open_how){.resolve = RESOLVE_NO_SYMLINKS});
}

CASE(resolve_above_start, EXDEV, "follow_dotdot handle_dots", "user|nameidata.flags") {
    open_how("..", (struct open_how){.resolve = RESOLVE_BENEATH});
}

CASE(open_mode_without_create, EINVAL, "build_open_flags", "user") { open_how(".", (struct open_how){.mode = 0644}); }

CASE(open_how_too_small, EINVAL, "sys_openat2", "arg4") { FAIL(openat2, AT_FDCWD, ".", buffer, 8); }

CASE(execute_plain_file, EACCES, "acl_permission_check generic_permission", "inode.i_mode") {
    FAIL(execve, make_file("file", 0644), (char *[]){"file", NULL});
}

CASE(execute_on_noexec, EACCES, MAY_OPEN, "vfsmount.mnt_flags") {
    mount_tmpfs("volume", MS_NOEXEC, NULL);
    FAIL(execve, make_file("volume/program", 0755), (char *[]){"program", NULL});
}

CASE(execute_while_written, ETXTBSY, "deny_write_access exe_file_deny_write_access do_open_execat", "inode.i_writecount") {
    MUST(open(make_file("program", 0755), O_WRONLY));
    FAIL(execve, "program", (char *[]){"program", NULL});
}

CASE(chdir_to_file, ENOTDIR, "path_lookupat", "dentry.d_flags") { FAIL(chdir, make_file("file", 0666)); }

CASE(getcwd_into_small_buffer, ERANGE, "sys_getcwd", "arg2") { FAIL(getcwd, buffer, 3); }

CASE(getcwd_removed, ENOENT, "sys_getcwd", "dentry.d_hash|hlist_bl_node.pprev") {
    MUST(chdir(make_directory("gone", 0777)));
    MUST(rmdir("../gone"));
    FAIL(getcwd, buffer, PAGE);
}

CASE(readlink_of_file, EINVAL, "do_readlinkat", "dentry.d_flags|inode_operations.readlink") {
    FAIL(readlink, make_file("file", 0666), buffer, PAGE);
}

CASE(access_unknown_mode, EINVAL, "do_faccessat", "arg2") { FAIL(access, ".", 0100); }

CASE(truncate_directory, EISDIR, "vfs_truncate", "inode.i_mode") { FAIL(truncate, "."); }

/* Changing directories */

CASE(mkdir_existing, EEXIST, "lookup_one_qstr_excl", "dentry.d_flags") { FAIL(mkdir, make_directory("twice", 0777)); }

CASE(rmdir_with_content, ENOTEMPTY, "shmem_rmdir", "dentry.d_children|dentry.d_inode|dentry.d_hash|hlist_bl_node.pprev") {
    make_directory("full", 0777);
    make_file("full/file", 0666);
    FAIL(rmdir, "full");
}

CASE(rmdir_mount_point, EBUSY, "vfs_rmdir", "dentry.d_flags|mount.mnt_mountpoint") {
    FAIL(rmdir, mount_tmpfs("volume", 0, NULL));
}

CASE(rmdir_file, ENOTDIR, "may_delete_dentry may_delete", "dentry.d_flags") { FAIL(rmdir, make_file("file", 0666)); }

CASE(unlink_directory, EISDIR, "may_delete_dentry may_delete", "dentry.d_flags") {
    FAIL(unlink, make_directory("directory", 0777));
}

CASE(unlink_in_sticky_directory, EPERM, "may_delete_dentry may_delete", "inode.i_uid|" NO_CAPABILITY) {
    MUST(chmod(".", 01777));
    make_file("file", 0666);
    become_nobody();
    FAIL(unlink, "file");
}

CASE(rename_across_mounts, EXDEV, "filename_renameat2 do_renameat2", "path.mnt|mount.mnt|nameidata.path") {
    mount_tmpfs("volume", 0, NULL);
    FAIL(rename, make_file("file", 0666), "volume/file");
}

CASE(rename_with_clashing_flags, EINVAL, "filename_renameat2 do_renameat2", "arg5") {
    FAIL(renameat2, AT_FDCWD, "old", AT_FDCWD, "new", RENAME_NOREPLACE | RENAME_EXCHANGE);
}

CASE(link_directory, EPERM, "vfs_link", "inode.i_mode") { FAIL(link, make_directory("directory", 0777), "link"); }

CASE(mknod_unprivileged, EPERM, "vfs_mknod", NO_CAPABILITY) {
    become_nobody();
    FAIL(mknod, "null", S_IFCHR | 0666, makedev(1, 3));
}

/* Changing attributes */

CASE(chmod_of_others, EPERM, "setattr_prepare", "inode.i_uid|" NO_CAPABILITY) {
    make_file("file", 0666);
    become_nobody();
    FAIL(chmod, "file", 0600);
}

CASE(give_file_away, EPERM, "setattr_prepare", NO_CAPABILITY) {
    become_nobody();
    FAIL(chown, make_file("file", 0666), 1, -1);
}

CASE(set_time_out_of_range, EINVAL, "vfs_utimes", "user") {
    FAIL(utimensat, AT_FDCWD, ".", (struct timespec[2]){{.tv_nsec = 2000000000}});
}

CASE(rename_file_to_trailing_slash, ENOTDIR, "filename_renameat2", "user|filename.iname") {
    FAIL(rename, make_file("file", 0644), "absent/");
}

CASE(rename_into_itself, EINVAL, "__start_renaming filename_renameat2", "dentry.d_parent") {
    make_directory("outer", 0777);
    FAIL(rename, "outer", "outer/inner");
}

CASE(truncate_append_only, EPERM, "vfs_truncate", "inode.i_flags") {
    MUST(ioctl(open_file(O_RDONLY), _IOW('f', 2, long) /* FS_IOC_SETFLAGS */, &(long){0x20 /* FS_APPEND_FL */}));
    FAIL(truncate, "file");
}

CASE(write_immutable_file, EPERM, "inode_permission", "inode.i_flags") {
    MUST(ioctl(open_file(O_RDONLY), _IOW('f', 2, long) /* FS_IOC_SETFLAGS */, &(long){0x10 /* FS_IMMUTABLE_FL */}));
    FAIL(openat, AT_FDCWD, "file", O_WRONLY);
}

CASE(execute_unknown_format, ENOEXEC, "search_binary_handler exec_binprm bprm_execve load_elf_binary", "linux_binprm.buf") {
    FAIL(execve, make_file("file", 0777), &(char *[]){"file", NULL}, NULL);
}

CASE(open_leased_without_waiting, EAGAIN, "__break_lease", "file.f_flags|arg3") {
    signal(SIGIO, SIG_IGN);
    MUST(fcntl(open_file(O_RDONLY), F_SETLEASE, F_RDLCK));
    OPEN("file", O_WRONLY | O_NONBLOCK);
}

CASE(argument_too_long, E2BIG, "copy_strings", "user") {
    char *text = memset(calloc(33, PAGE), 'x', 32 * PAGE + 8);
    FAIL(execve, "/bin/true", (char *[]){text, NULL}, NULL);
}
