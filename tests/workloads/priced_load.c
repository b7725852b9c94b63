// priced_load REQUEST COUNT [REQUEST COUNT]..: makes requests of the module priced.c.
#include "priced.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

static int number_of(const char *request) {
#define TRY(name) if (!strcmp(request, #name)) return REQUEST_##name;
    REQUESTS(TRY)
    return -1;
}

int main(int argc, char **argv) {
    char *buffer = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // No copy meets a page fault in the first page.
    mlock(buffer, 4096);
    int file = open("/proc/priced", O_RDONLY);
    for (int i = 1; i + 1 < argc; i += 2) {
        for (int left = atoi(argv[i + 1]); left > 0; left--) {
            if (ioctl(file, number_of(argv[i]), buffer) < 0) {
                perror(argv[i]);
                return 1;
            }
        }
    }
    return 0;
}
