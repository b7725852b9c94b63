/* System V objects, POSIX message queues and futexes. */
#include <linux/futex.h>
#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#define IPCGET "ipcget_public ipcget"
#define MQ_SEND "do_mq_timedsend sys_mq_timedsend"
#define MQ_RECEIVE "do_mq_timedreceive sys_mq_timedreceive"

static struct {
    long type;
    char text[100];
} message = {1};

static int message_queue(void) {
    return MUST(msgget(IPC_PRIVATE, 0600));
}

static int semaphore(void) {
    return MUST(semget(IPC_PRIVATE, 1, 0600));
}

/* It holds one message of up to 16 bytes. */
static int posix_queue(void) {
    struct mq_attr size = {.mq_maxmsg = 1, .mq_msgsize = 16};
    int queue = MUST(mq_open("/queue", O_RDWR | O_CREAT | O_NONBLOCK, 0600, &size));
    MUST(mq_unlink("/queue"));
    return queue;
}

CASE(segment_of_no_size, EINVAL, "newseg", "arg2") { FAIL(shmget, IPC_PRIVATE, 0, 0600); }

CASE(segment_key_absent, ENOENT, IPCGET, "arg1|arg3") { FAIL(shmget, getpid(), PAGE, 0600); }

CASE(segment_key_taken, EEXIST, IPCGET, "arg3") {
    MUST(shmget(getpid(), PAGE, IPC_CREAT | 0600));
    FAIL(shmget, getpid(), PAGE, IPC_CREAT | IPC_EXCL | 0600);
}

CASE(segment_smaller_than_asked, EINVAL, "shm_more_checks", "shmid_kernel.shm_segsz arg2") {
    MUST(shmget(getpid(), PAGE, IPC_CREAT | 0600));
    FAIL(shmget, getpid(), 2 * PAGE, 0600);
}

CASE(attach_at_odd_address, EINVAL, "do_shmat", "arg2") { FAIL(shmat, MUST(shmget(IPC_PRIVATE, PAGE, 0600)), UNMAPPED + 1); }

CASE(attach_private_segment, EACCES, "do_shmat", "kern_ipc_perm.mode") {
    int segment = MUST(shmget(IPC_PRIVATE, PAGE, 0600));
    become_nobody();
    FAIL(shmat, segment);
}

CASE(remove_queue_of_others, EPERM, "ipcctl_obtain_check", "kern_ipc_perm.uid|kern_ipc_perm.cuid|" NO_CAPABILITY) {
    int queue = message_queue();
    become_nobody();
    FAIL(msgctl, queue, IPC_RMID);
}

CASE(send_long_message, EINVAL, "do_msgsnd", "arg3 ipc_namespace.msg_ctlmax") { FAIL(msgsnd, message_queue(), &message, 100000); }

CASE(send_message_of_type_zero, EINVAL, "do_msgsnd", "user") { FAIL(msgsnd, message_queue(), buffer, 1); }

CASE(send_to_full_queue, EAGAIN, "do_msgsnd", "msg_queue.q_qbytes") {
    int queue = message_queue();
    MUST(msgctl(queue, IPC_SET, &(struct msqid_ds){.msg_perm.mode = 0600, .msg_qbytes = 10}));
    FAIL(msgsnd, queue, &message, 20, IPC_NOWAIT);
}

CASE(receive_from_empty_queue, ENOMSG, "do_msgrcv", "arg5") { FAIL(msgrcv, message_queue(), buffer, 100, 0, IPC_NOWAIT); }

CASE(receive_long_message, E2BIG, "do_msgrcv", "msg_msg.m_ts arg3") {
    int queue = message_queue();
    MUST(msgsnd(queue, &message, 50, 0));
    FAIL(msgrcv, queue, buffer, 10);
}

CASE(too_many_semaphores, EINVAL, "ksys_semget sys_semget", "arg2 ipc_namespace.sem_ctls") { FAIL(semget, IPC_PRIVATE, 100000, 0600); }

CASE(semaphore_beyond_set, EFBIG, "__do_semtimedop", "sem_array.sem_nsems") {
    FAIL(semop, semaphore(), &(struct sembuf){.sem_num = 3, .sem_op = 1}, 1);
}

CASE(semaphore_would_block, EAGAIN, "perform_atomic_semop", "sem.semval") {
    FAIL(semop, semaphore(), &(struct sembuf){.sem_op = -1, .sem_flg = IPC_NOWAIT}, 1);
}

CASE(semaphore_value_too_high, ERANGE, "semctl_setval ksys_semctl", "arg4") { FAIL(semctl, semaphore(), 0, SETVAL, 40000); }

CASE(posix_queue_absent, ENOENT, "prepare_open mqueue_file_open do_mq_open", "dentry.d_inode") { FAIL(mq_open, "absent", O_RDWR); }

CASE(posix_queue_too_long, EINVAL, "mqueue_get_inode", "ipc_namespace.mq_msg_max") {
    become_nobody();
    FAIL(mq_open, "long", O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 1000, .mq_msgsize = 16});
}

CASE(posix_queue_past_limit, EMFILE, "mqueue_get_inode", "rlimit.rlim_cur") {
    limit(RLIMIT_MSGQUEUE, 100);
    FAIL(mq_open, "large", O_RDWR | O_CREAT, 0600);
}

CASE(posix_message_too_long, EMSGSIZE, MQ_SEND, "arg3 mq_attr.mq_msgsize") { FAIL(mq_timedsend, posix_queue(), buffer, 17); }

CASE(posix_queue_full, EAGAIN, MQ_SEND, "mq_attr.mq_curmsgs") {
    int queue = posix_queue();
    MUST(mq_send(queue, "x", 1, 0));
    FAIL(mq_timedsend, queue, "x", 1);
}

CASE(posix_receive_into_small_buffer, EMSGSIZE, MQ_RECEIVE, "arg3 mq_attr.mq_msgsize") {
    FAIL(mq_timedreceive, posix_queue(), buffer, 8);
}

CASE(posix_notify_twice, EBUSY, "do_mq_notify", "mqueue_inode_info.notify_owner") {
    int queue = posix_queue();
    struct sigevent silently = {.sigev_notify = SIGEV_NONE};
    MUST(mq_notify(queue, &silently));
    FAIL(mq_notify, queue, &silently);
}

CASE(futex_has_changed, EAGAIN, "futex_wait_setup", "user arg3") { FAIL(futex, &(uint32_t){5}, FUTEX_WAIT_PRIVATE, 7); }

CASE(futex_at_odd_address, EINVAL, "get_futex_key", "arg1") { FAIL(futex, buffer + 1, FUTEX_WAKE_PRIVATE, 1); }

CASE(futex_locked_twice, EDEADLK, "futex_lock_pi_atomic", "user") { FAIL(futex, &(uint32_t){gettid()}, FUTEX_LOCK_PI_PRIVATE); }

CASE(futex_unlocked_by_stranger, EPERM, "__futex_unlock_pi futex_unlock_pi", "user") {
    FAIL(futex, &(uint32_t){1}, FUTEX_UNLOCK_PI_PRIVATE);
}

CASE(too_many_segments, ENOSPC, "ipc_addid", "ipc_ids.in_use ipc_namespace.shm_ctlmni") {
    MUST(unshare(CLONE_NEWIPC));
    write_text("/proc/sys/kernel/shmmni", "0");
    FAIL(shmget, IPC_PRIVATE, PAGE, 0600);
}

CASE(queue_of_earlier_generation, EINVAL, "ipc_obtain_object_check", "arg1 kern_ipc_perm.seq") { FAIL(msgrcv, message_queue() + 32768, buffer, 8, 0, IPC_NOWAIT); }
