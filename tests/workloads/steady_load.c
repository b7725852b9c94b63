/* One thread that makes, maps and removes files, and talks to itself over a pipe and TCP: calls whose cost
 * depends on the allocators, on hashes and on the clock. Usage: steady_load ROUNDS */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static char buffer[4096];

static long must(long result) {
    if (result < 0) {
        perror("steady_load");
        exit(1);
    }
    return result;
}

static void use_file(int round) {
    char name[32];
    struct stat status;
    snprintf(name, sizeof name, "/dev/shm/steady-%d", round);
    int file = must(open(name, O_CREAT | O_RDWR, 0600));
    must(write(file, buffer, sizeof buffer));
    char *map = mmap(NULL, sizeof buffer, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
    must(munmap(map, sizeof buffer));
    must(stat(name, &status));
    must(close(file));
    must(unlink(name));
}

static void pass(int from, int to) {
    must(write(from, buffer, 100));
    must(read(to, buffer, 100));
}

int main(int count, char **arguments) {
    struct sockaddr_in address = {AF_INET, htons(5000), {htonl(INADDR_LOOPBACK)}};
    int listener = must(socket(AF_INET, SOCK_STREAM, 0)), client = must(socket(AF_INET, SOCK_STREAM, 0));
    must(bind(listener, (void *)&address, sizeof address));
    must(listen(listener, 1));
    must(connect(client, (void *)&address, sizeof address));
    int server = must(accept(listener, NULL, NULL)), ends[2];
    must(pipe(ends));
    for (int round = 0; round < (count > 1 ? atoi(arguments[1]) : 1); round++) {
        use_file(round);
        pass(ends[1], ends[0]);
        pass(client, server);
    }
}
