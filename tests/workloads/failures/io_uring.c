/* Rings, what is registered with them, and requests whose error comes back in a completion. */
#include <linux/io_uring.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#define RING_SETUP "io_prepare_config io_uring_create io_uring_setup"
#define RING_REGISTER "__io_uring_register sys_io_uring_register"
#define RING_SUBMIT "io_submit_sqe io_submit_sqes"

static struct io_uring_params ring_layout;

static int new_ring(int flags) {
    ring_layout.flags |= flags;
    return MUST(syscall(SYS_io_uring_setup, 1, &ring_layout));
}

static void *map_ring(int ring, off_t part) {
    return (void *)MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, ring, part));
}

/* Submits the request to a new ring, and takes the error from its completion. */
static void fail_submission(struct io_uring_sqe request) {
    int ring = new_ring(0);
    char *queues = map_ring(ring, IORING_OFF_SQ_RING);
    *(struct io_uring_sqe *)map_ring(ring, IORING_OFF_SQES) = request;
    *(uint32_t *)(queues + ring_layout.sq_off.tail) = 1;
    FAIL(io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS);
    outcome->error = -((struct io_uring_cqe *)(queues + ring_layout.cq_off.cqes))->res;
}

static struct io_uring_sqe transfer(int opcode, int file) {
    return (struct io_uring_sqe){.opcode = opcode, .fd = file, .addr = (uintptr_t)buffer, .len = 1};
}

CASE(ring_without_entries, EINVAL, "io_uring_fill_params " RING_SETUP, "arg1") { FAIL(io_uring_setup, 0, &ring_layout); }

CASE(ring_with_clashing_flags, EINVAL, "io_uring_sanitise_params " RING_SETUP, "user") {
    ring_layout.flags = IORING_SETUP_TASKRUN_FLAG;
    FAIL(io_uring_setup, 1, &ring_layout);
}

CASE(ring_with_unmapped_layout, EFAULT, "io_uring_setup sys_io_uring_setup", "fault") { FAIL(io_uring_setup, 1, UNMAPPED); }

CASE(enter_pipe, EOPNOTSUPP, "io_uring_ctx_get_file sys_io_uring_enter", "file.f_op") { FAIL(io_uring_enter, make_pipe(0).reader); }

CASE(enter_disabled_ring, EBADFD, "sys_io_uring_enter", "io_ring_ctx.flags") { FAIL(io_uring_enter, new_ring(IORING_SETUP_R_DISABLED)); }

CASE(enable_enabled_ring, EBADFD, "io_register_enable_rings " RING_REGISTER, "io_ring_ctx.flags") {
    FAIL(io_uring_register, new_ring(0), IORING_REGISTER_ENABLE_RINGS);
}

static void *unregister_buffers(void *ring) {
    FAIL(io_uring_register, *(int *)ring, IORING_UNREGISTER_BUFFERS);
    return NULL;
}

CASE(unregister_no_buffers, ENXIO, "io_sqe_buffers_unregister", "io_rsrc_data.nr") { unregister_buffers(&(int){new_ring(0)}); }

CASE(register_from_other_thread, EEXIST, RING_REGISTER, "io_ring_ctx.submitter_task") {
    pthread_join(start_thread(unregister_buffers, &(int){new_ring(IORING_SETUP_SINGLE_ISSUER)}), NULL);
}

CASE(register_files_past_limit, EMFILE, "io_sqe_files_register", "arg4 rlimit.rlim_cur") {
    limit(RLIMIT_NOFILE, 20);
    FAIL(io_uring_register, new_ring(0), IORING_REGISTER_FILES, buffer, 30);
}

CASE(register_eventfd_twice, EBUSY, "io_eventfd_register", "io_ring_ctx.io_ev_fd") {
    int ring = new_ring(0), counter = MUST(eventfd(0, 0));
    MUST(syscall(SYS_io_uring_register, ring, IORING_REGISTER_EVENTFD, &counter, 1));
    FAIL(io_uring_register, ring, IORING_REGISTER_EVENTFD, &counter, 1);
}

/* Completions. The requests lie in memory that the caller shares with the kernel. */

CASE(submit_unknown_opcode, EINVAL, "io_init_req " RING_SUBMIT, "user|io_uring_sqe.opcode") {
    fail_submission((struct io_uring_sqe){.opcode = 250});
}

CASE(submit_timeout_without_length, EINVAL, "__io_timeout_prep", "user|io_uring_sqe.len") {
    fail_submission((struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT});
}

CASE(submit_read_of_closed, EBADF, "io_issue_sqe", "user|io_uring_sqe.fd|io_cqe.fd") {
    fail_submission(transfer(IORING_OP_READ, CLOSED_FD));
}

CASE(submit_write_to_read_only, EBADF, "io_rw_init_file", "file.f_mode") {
    fail_submission(transfer(IORING_OP_WRITE, open_file(O_RDONLY)));
}

CASE(submit_send_to_pipe, ENOTSOCK, "io_send", "file.f_op") { fail_submission(transfer(IORING_OP_SEND, make_pipe(0).writer)); }

CASE(submit_read_into_unregistered, EFAULT, "io_import_reg_buf", "io_rsrc_data.nr") {
    fail_submission(transfer(IORING_OP_READ_FIXED, make_pipe(0).reader));
}

CASE(register_rings_buffers_twice, EBUSY, "io_sqe_buffers_register", "io_rsrc_data.nr") {
    int ring = new_ring(0);
    struct iovec memory = {buffer, PAGE};
    MUST(syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &memory, 1));
    FAIL(io_uring_register, ring, IORING_REGISTER_BUFFERS, &memory, 1);
}

CASE(submit_buffered_to_polled_ring, EOPNOTSUPP, "io_rw_init_file", "kiocb.ki_flags|file.f_iocb_flags") {
    ring_layout.flags = IORING_SETUP_IOPOLL;
    fail_submission(transfer(IORING_OP_READ, open_file(O_RDONLY)));
}

CASE(submit_close_of_closed, EBADF, "io_close", "fdtable.fd|files_struct.fd_array") {
    fail_submission((struct io_uring_sqe){IORING_OP_CLOSE, .fd = CLOSED_FD});
}

CASE(submit_without_provided_buffers, ENOBUFS, "__io_import_rw_buffer io_import_rw_buffer io_rw_import_reg_vec __io_read", "io_ring_ctx.io_bl_xa|xarray.xa_head") {
    fail_submission((struct io_uring_sqe){IORING_OP_READ, IOSQE_BUFFER_SELECT, .fd = open_file(O_RDONLY), .len = 1, .buf_group = 3});
}

CASE(register_buffer_ring_twice, EEXIST, "io_register_pbuf_ring", "io_buffer_list.flags") {
    int ring = new_ring(0);
    struct io_uring_buf_reg buffers = {(uintptr_t)buffer, 4, 1};
    MUST(syscall(SYS_io_uring_register, ring, IORING_REGISTER_PBUF_RING, &buffers, 1));
    FAIL(io_uring_register, ring, IORING_REGISTER_PBUF_RING, &buffers, 1);
}

CASE(submit_direct_open_closing_on_exec, EINVAL, "__io_openat_prep io_openat_prep", "open_how.flags") {
    fail_submission((struct io_uring_sqe){
        .opcode = IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (uintptr_t)".", .open_flags = O_CLOEXEC, .file_index = 1});
}
