// Makes the one long call of the module teller.c, while a child leaves the mail that it waits for.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int file = open("/proc/teller", O_RDONLY);
    if (fork() == 0)
        return ioctl(file, 100);
    long *fresh = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int gain = ioctl(file, 0, fresh);
    wait(NULL);
    return gain != 7 || *fresh != 107;
}
