/* Calls on open files: reading and writing, descriptors, pipes, locks and polling. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/timerfd.h>
#include <sys/xattr.h>

CASE(read_write_only, EBADF, "vfs_read", "file.f_mode") { FAIL(read, open_file(O_WRONLY), buffer, 1); }

CASE(write_read_only, EBADF, "vfs_write", "file.f_mode") { FAIL(write, open_file(O_RDONLY), "x", 1); }

CASE(read_closed, EBADF, "ksys_read sys_read", "arg1") { FAIL(read, CLOSED_FD, buffer, 1); }

CASE(close_beyond_table, EBADF, "sys_close", "arg1 fdtable.max_fds") { FAIL(close, 100000); }

CASE(read_into_kernel, EFAULT, "vfs_read", "arg2") { FAIL(read, open_file(O_RDONLY), -2 * PAGE, 1); }

CASE(readv_too_many, EINVAL, "iovec_from_user __import_iovec", "arg3") {
    FAIL(readv, open_file(O_RDONLY), buffer, 2000);
}

CASE(pread_negative, EINVAL, "ksys_pread64 sys_pread64", "arg4") { FAIL(pread64, open_file(O_RDONLY), buffer, 1, -1); }

CASE(pread_pipe, ESPIPE, "ksys_pread64 sys_pread64", "file.f_mode") { FAIL(pread64, make_pipe(0).reader, buffer, 1); }

CASE(seek_pipe, ESPIPE, "vfs_llseek ksys_lseek sys_lseek", "file.f_mode") { FAIL(lseek, make_pipe(0).reader, 1); }

CASE(seek_unknown_whence, EINVAL, "ksys_lseek sys_lseek", "arg3") { FAIL(lseek, open_file(O_RDONLY), 0, 9); }

CASE(seek_before_start, EINVAL, "vfs_setpos_cookie vfs_setpos generic_file_llseek_size", "arg2") {
    FAIL(lseek, open_file(O_RDONLY), -5, SEEK_SET);
}

CASE(write_past_size_limit, EFBIG, "generic_write_check_limits", "rlimit.rlim_cur") {
    int file = open_file(O_WRONLY);
    limit(RLIMIT_FSIZE, 100);
    FAIL(pwrite64, file, "x", 1, 200);
}

CASE(truncate_past_size_limit, EFBIG, "inode_newsize_ok setattr_prepare", "arg2 rlimit.rlim_cur") {
    int file = open_file(O_WRONLY);
    limit(RLIMIT_FSIZE, 100);
    FAIL(ftruncate, file, 200);
}

CASE(truncate_read_only, EINVAL, "do_ftruncate", "file.f_mode") { FAIL(ftruncate, open_file(O_RDONLY), 1); }

CASE(truncate_pipe, EINVAL, "do_ftruncate", "inode.i_mode") { FAIL(ftruncate, make_pipe(0).writer, 1); }

CASE(punch_without_keep_size, EOPNOTSUPP, "vfs_fallocate", "arg2") {
    FAIL(fallocate, open_file(O_WRONLY), FALLOC_FL_PUNCH_HOLE, 0, 1);
}

CASE(collapse_on_tmpfs, EOPNOTSUPP, "shmem_fallocate", "arg2") {
    FAIL(fallocate, open_file(O_WRONLY), FALLOC_FL_COLLAPSE_RANGE, 0, PAGE);
}

CASE(allocate_in_pipe, ESPIPE, "vfs_fallocate", "inode.i_mode") { FAIL(fallocate, make_pipe(0).writer, 0, 0, 1); }

CASE(sync_pipe, EINVAL, "vfs_fsync_range vfs_fsync do_fsync sys_fsync", "file_operations.fsync") {
    FAIL(fsync, make_pipe(0).writer);
}

CASE(copy_range_to_append, EBADF, "generic_file_rw_checks generic_copy_file_checks vfs_copy_file_range", "file.f_flags") {
    FAIL(copy_file_range, open_file(O_RDONLY), 0, open_file(O_WRONLY | O_APPEND), 0, 1);
}

CASE(sendfile_to_read_only, EBADF, "do_sendfile", "file.f_mode") {
    FAIL(sendfile, open_file(O_RDONLY), open_file(O_RDONLY), 0, 1);
}

CASE(splice_pipe_at_offset, ESPIPE, "__do_splice sys_splice", "arg2") {
    FAIL(splice, make_pipe(0).reader, buffer, open_file(O_WRONLY), 0, 1);
}

CASE(list_regular_file, ENOTDIR, "iterate_dir", "file_operations.iterate_shared") {
    FAIL(getdents64, open_file(O_RDONLY), buffer, PAGE);
}

CASE(list_removed_directory, ENOENT, "iterate_dir", "inode.i_flags") {
    int directory = MUST(open(make_directory("gone", 0777), O_RDONLY));
    MUST(rmdir("gone"));
    FAIL(getdents64, directory, buffer, PAGE);
}

CASE(list_into_small_buffer, EINVAL, "filldir64", "arg3|dir_context.count") {
    FAIL(getdents64, MUST(open(".", O_RDONLY)), buffer, 8);
}

CASE(fchdir_to_file, ENOTDIR, "sys_fchdir", "dentry.d_flags") { FAIL(fchdir, open_file(O_RDONLY)); }

CASE(ioctl_unknown_to_pipe, ENOTTY, "vfs_ioctl sys_ioctl", "arg2") { FAIL(ioctl, make_pipe(0).reader, _IO('p', 0x7f)); }

CASE(ioctl_on_eventfd, ENOTTY, "vfs_ioctl sys_ioctl", "file_operations.unlocked_ioctl") {
    FAIL(ioctl, MUST(eventfd(0, 0)), TCGETS, buffer);
}

CASE(stat_into_unmapped, EFAULT, "cp_new_stat", "fault") { FAIL(fstat, open_file(O_RDONLY), UNMAPPED); }

CASE(pipe_size_into_unmapped, EFAULT, "__put_user_handle_exception __put_user_4", "fault") {
    FAIL(ioctl, make_pipe(0).reader, FIONREAD, UNMAPPED);
}

/* Descriptors */

CASE(dup_onto_itself, EINVAL, "ksys_dup3 sys_dup3", "arg1 arg2") { FAIL(dup3, 2, 2); }

CASE(dup_past_limit, EBADF, "ksys_dup3 sys_dup2", "arg2 rlimit.rlim_cur") {
    limit(RLIMIT_NOFILE, 20);
    FAIL(dup2, 2, 30);
}

CASE(out_of_descriptors, EMFILE, "alloc_fd", "rlimit.rlim_cur") {
    limit(RLIMIT_NOFILE, 3);
    FAIL(dup, 2);
}

CASE(fcntl_unknown_command, EINVAL, "do_fcntl sys_fcntl", "arg2") { FAIL(fcntl, open_file(O_RDONLY), 9999); }

CASE(close_backward_range, EINVAL, "sys_close_range", "arg1 arg2") { FAIL(close_range, 50, 45); }

/* Pipes and event counters */

CASE(read_empty_pipe, EAGAIN, "anon_pipe_read", "file.f_flags") { FAIL(read, make_pipe(O_NONBLOCK).reader, buffer, 1); }

CASE(write_broken_pipe, EPIPE, "anon_pipe_write", "pipe_inode_info.readers") {
    struct pair pipe = make_pipe(0);
    close(pipe.reader);
    FAIL(write, pipe.writer, "x", 1);
}

CASE(grow_pipe_unprivileged, EPERM, "pipe_set_size pipe_fcntl", NO_CAPABILITY) {
    become_nobody();
    FAIL(fcntl, make_pipe(0).writer, F_SETPIPE_SZ, 16 << 20);
}

CASE(shrink_filled_pipe, EBUSY, "pipe_resize_ring", "pipe_inode_info.head|pipe_inode_info.head_tail|pipe_index.head") {
    struct pair pipe = make_pipe(0);
    MUST(write(pipe.writer, buffer, 3 * PAGE));
    FAIL(fcntl, pipe.writer, F_SETPIPE_SZ, PAGE);
}

CASE(read_zero_eventfd, EAGAIN, "eventfd_read", "eventfd_ctx.count file.f_flags") {
    FAIL(read, MUST(eventfd(0, EFD_NONBLOCK)), buffer, 8);
}

CASE(read_part_of_eventfd, EINVAL, "eventfd_read", "arg3|iov_iter.count") { FAIL(read, MUST(eventfd(1, 0)), buffer, 4); }

CASE(write_all_ones_to_eventfd, EINVAL, "eventfd_write", "user") {
    FAIL(write, MUST(eventfd(0, 0)), &(uint64_t){UINT64_MAX}, 8);
}

CASE(set_timer_of_pipe, EINVAL, "do_timerfd_settime sys_timerfd_settime", "file.f_op") {
    FAIL(timerfd_settime, make_pipe(0).reader, 0, &(struct itimerspec){0});
}

/* Locks and attributes */

CASE(flock_held, EAGAIN, "flock_lock_inode locks_lock_inode_wait", "arg2|file_lock_core.flc_flags|file_lock_core.flc_type") {
    MUST(flock(open_file(O_RDONLY), LOCK_EX));
    FAIL(flock, open_file(O_RDONLY), LOCK_EX | LOCK_NB);
}

CASE(write_lock_read_only, EBADF, "check_fmode_for_setlk fcntl_setlk", "file.f_mode") {
    FAIL(fcntl, open_file(O_RDONLY), F_SETLK, &(struct flock){.l_type = F_WRLCK});
}

CASE(lock_unknown_whence, EINVAL, "flock64_to_posix_lock flock_to_posix_lock fcntl_setlk", "user") {
    FAIL(fcntl, open_file(O_RDWR), F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_whence = 7});
}

CASE(xattr_into_small_buffer, ERANGE, "simple_xattr_get", "simple_xattr.size") {
    int file = open_file(O_RDWR);
    MUST(fsetxattr(file, "user.colour", "green", 5, 0));
    FAIL(fgetxattr, file, "user.colour", buffer, 2);
}

CASE(trusted_xattr_unprivileged, EPERM, "xattr_permission_error xattr_permission", NO_CAPABILITY) {
    int file = open_file(O_RDWR);
    become_nobody();
    FAIL(fsetxattr, file, "trusted.colour", "green", 5);
}

/* Polling */

static struct epoll_event readable = {EPOLLIN};

CASE(epoll_regular_file, EPERM, "do_epoll_ctl_file do_epoll_ctl", "file_operations.poll") {
    FAIL(epoll_ctl, MUST(epoll_create1(0)), EPOLL_CTL_ADD, open_file(O_RDONLY), &readable);
}

CASE(epoll_add_twice, EEXIST, "do_epoll_ctl_file do_epoll_ctl", "arg3|epoll_key.fd|epoll_key.file|epitem.ffd") {
    int poller = MUST(epoll_create1(0)), reader = make_pipe(0).reader;
    MUST(epoll_ctl(poller, EPOLL_CTL_ADD, reader, &readable));
    FAIL(epoll_ctl, poller, EPOLL_CTL_ADD, reader, &readable);
}

CASE(epoll_remove_absent, ENOENT, "do_epoll_ctl_file do_epoll_ctl", "eventpoll.rbr|rb_root.rb_node") {
    FAIL(epoll_ctl, MUST(epoll_create1(0)), EPOLL_CTL_DEL, make_pipe(0).reader);
}

CASE(epoll_wait_on_pipe, EINVAL, "ep_check_params do_epoll_wait", "file.f_op") {
    FAIL(epoll_wait, make_pipe(0).reader, buffer, 1);
}

CASE(poll_more_than_limit, EINVAL, "do_sys_poll", "arg2 rlimit.rlim_cur") {
    limit(RLIMIT_NOFILE, 20);
    FAIL(poll, buffer, 30);
}

CASE(record_lock_held, EAGAIN, "posix_lock_inode", "file_lock_core.flc_type|file_lock_core.flc_owner") {
    struct flock lock = {F_WRLCK};
    MUST(fcntl(open_file(O_RDWR), F_OFD_SETLK, &lock));
    FAIL(fcntl, MUST(open("file", O_RDWR)), F_SETLK, &lock);
}

CASE(clone_across_file_systems, EXDEV, "vfs_clone_file_range", "inode.i_sb") {
    int source = open_file(O_RDONLY);
    MUST(chdir(mount_tmpfs("volume", 0, NULL)));
    FAIL(ioctl, open_file(O_WRONLY), _IOW(0x94, 9, int) /* FICLONE */, source);
}

CASE(tmpfs_full, ENOSPC, "shmem_inode_acct_blocks", "shmem_sb_info.max_blocks") {
    MUST(chdir(mount_tmpfs("volume", 0, "size=4096")));
    FAIL(pwrite64, open_file(O_WRONLY), buffer, PAGE, PAGE);
}

CASE(lease_on_written_file, EAGAIN, "lease_open_conflict generic_add_lease generic_setlease", "inode.i_writecount") {
    open_file(O_WRONLY);
    FAIL(fcntl, MUST(open("file", O_RDONLY)), F_SETLEASE, F_RDLCK);
}

CASE(write_from_unmapped, EFAULT, "generic_perform_write", "fault") { FAIL(write, open_file(O_WRONLY), UNMAPPED, 100); }

CASE(seek_data_past_end, ENXIO, "shmem_file_llseek mapping_seek_hole_data", "inode.i_size") { FAIL(lseek, open_file(O_RDONLY), 100, SEEK_DATA); }

CASE(xattr_created_twice, EEXIST, "simple_xattr_set", "arg5") {
    MUST(setxattr(make_file("file", 0666), "user.a", "1", 1, 0));
    FAIL(setxattr, "file", "user.a", "2", 1, XATTR_CREATE);
}

CASE(unlock_lease_of_other_file, EAGAIN, "generic_delete_lease generic_setlease", "file_lock_core.flc_file") {
    MUST(fcntl(open_file(O_RDONLY), F_SETLEASE, F_RDLCK));
    FAIL(fcntl, MUST(open("file", O_RDONLY)), F_SETLEASE, F_UNLCK);
}
