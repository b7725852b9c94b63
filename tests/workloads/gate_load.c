/* Ordinary work for the gate: `gate_load file|tcp|fork|plain|filtered ROUNDS`. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char bytes[1000];

static void use_files(int rounds)
{
	const char *path = "/dev/shm/gate_load";
	struct stat status;

	while (rounds--) {
		int file = open(path, O_CREAT | O_RDWR, 0600);

		if (file < 0 || write(file, bytes, sizeof bytes) < 0 ||
		    pread(file, bytes, sizeof bytes, 0) < 0 || close(file) || stat(path, &status) ||
		    unlink(path))
			err(1, "%s", path);
	}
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
	while (rounds--)
		if (send(client, bytes, sizeof bytes, 0) < 0)
			err(1, "send");
	close(client);
	wait(0);
}

static void make_children(int rounds)
{
	while (rounds--) {
		if (fork() == 0)
			_exit(0);
		if (wait(0) < 0)
			err(1, "wait");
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
	if (argc != 3)
		errx(2, "usage: gate_load file|tcp|fork|plain|filtered ROUNDS");
	if (!strcmp(argv[1], "filtered"))
		add_filter();
	if (!strcmp(argv[1], "file"))
		use_files(atoi(argv[2]));
	else if (!strcmp(argv[1], "tcp"))
		send_to_child(atoi(argv[2]));
	else if (!strcmp(argv[1], "fork"))
		make_children(atoi(argv[2]));
	else
		ask_for_ids(atoi(argv[2]));
}
