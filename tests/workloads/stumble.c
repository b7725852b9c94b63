/* A program that fails in three ways, one of them again and again, and then looks for a program
 * and reaps a child as a shell does, and looks for a library as a loader does. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    puts("this line is no answer");
    open("/dev/shm/absent", O_RDONLY);
    int file = open("/dev/shm/file", O_RDONLY | O_CREAT, 0600);
    for (int i = 0; i < 5; i++)
        if (write(file, "x", 1) != -1) return 1;
    open("/dev/shm/also-absent", O_RDONLY);
    access("/dev/shm/bin/sh", X_OK);
    access("/bin/sh", X_OK);
    if (fork() == 0) _exit(0);
    while (wait(NULL) > 0) continue;
    return dlopen("libm.so.6", RTLD_NOW) ? 7 : 1;
}
