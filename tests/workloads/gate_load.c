/* Ordinary work for the gate: `gate_load WORK,.. ROUNDS [CHANGE]`.
 *
 * A change makes the kernel do more, as a patch would: `more` adds about 5% to every call of
 * newfstatat, sendmsg or clone, `long` makes a fifth of them much longer, and `atomic` adds the
 * reference to a file that pread64, sendmsg and clone then have to take. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char bytes[1000];
static const char *change = "";

static bool has(const char *name)
{
	return !strcmp(change, name);
}

static bool is_long(int round)
{
	return has("long") && round % 5 == 2;
}

static void *sleep_forever(void *unused)
{
	pause();
	return unused;
}

/* A call takes a reference to its file only if another thread could close it. */
static void share_descriptors(void)
{
	pthread_t thread;

	if (pthread_create(&thread, 0, sleep_forever, 0))
		errx(1, "can't start a thread");
}

static void use_files(int rounds)
{
	const char *path = "/dev/shm/gate_load";
	struct stat status;

	if (has("atomic"))
		share_descriptors();
	while (rounds--) {
		int file = open(path, O_CREAT | O_RDWR, 0600);
		int detours = is_long(rounds) ? 100 : has("more") ? 2 : 0;
		char longer[300] = "/dev/shm/";

		while (detours--)
			strcat(longer, "./");
		if (file < 0 || write(file, bytes, sizeof bytes) < 0 ||
		    pread(file, bytes, sizeof bytes, 0) < 0 || close(file) ||
		    stat(strcat(longer, "gate_load"), &status) || unlink(path))
			err(1, "%s", path);
	}
}

static void send_in_pieces(int socket, int count)
{
	struct iovec pieces[count];

	for (int i = 0; i < count; i++)
		pieces[i] = (struct iovec){ bytes, sizeof bytes / count };
	if (sendmsg(socket, &(struct msghdr){ .msg_iov = pieces, .msg_iovlen = count }, 0) < 0)
		err(1, "sendmsg");
}

static void send_to_child(int rounds)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct sockaddr *name = (struct sockaddr *)&address;
	socklen_t size = sizeof address;
	int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);

	if (bind(server, name, size) || listen(server, 1) || getsockname(server, name, &size) ||
	    connect(client, name, size))
		err(1, "can't connect");
	if (fork() == 0) {
		int peer = accept(server, 0, 0);

		close(client);
		while (recv(peer, bytes, sizeof bytes, 0) > 0)
			;
		exit(0);
	}
	if (has("atomic"))
		share_descriptors();
	while (rounds--)
		send_in_pieces(client, is_long(rounds) ? 250 : has("more") ? 8 : 2);
	close(client);
	wait(0);
}

/* Neighbours differ in their rights, so that they don't merge. */
static char *map_areas(int count)
{
	char *start = mmap(0, count * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (int i = 1; i < count; i += 2)
		if (mprotect(start + i * 4096, 4096, PROT_READ))
			err(1, "mprotect");
	return start;
}

static void make_children(int rounds)
{
	if (has("more"))
		map_areas(3);
	if (has("atomic") && dup(2) < 0)
		err(1, "dup");
	while (rounds--) {
		char *areas = is_long(rounds) ? map_areas(200) : 0;

		if (fork() == 0)
			_exit(0);
		if (wait(0) < 0)
			err(1, "wait");
		if (areas)
			munmap(areas, 200 * 4096);
	}
}

/* The kernel can't remember this filter's answer, since it reads an argument. */
static void add_filter(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 2, code }))
		err(1, "seccomp");
}

/* The calls of getppid are there to be left out. */
static void ask_for_ids(int rounds)
{
	while (rounds--) {
		getppid();
		getpgid(0);
	}
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: gate_load fork,file,tcp,plain,filtered ROUNDS [more|long|atomic]");
	const char *work = argv[1];
	int rounds = atoi(argv[2]);

	if (argc > 3)
		change = argv[3];
	if (strstr(work, "filtered"))
		add_filter();
	if (strstr(work, "plain") || strstr(work, "filtered"))
		ask_for_ids(rounds);
	if (strstr(work, "fork"))
		make_children(rounds);
	if (strstr(work, "file"))
		use_files(rounds);
	if (strstr(work, "tcp"))
		send_to_child(rounds);
}
