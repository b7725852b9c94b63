/* A 32-bit program that calls uname twice. Build: cc -m32 -static -nostdlib */
enum { EXIT = 1, UNAME = 122 };

static void call(int number, void *argument) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(argument) : "memory");
}

void _start(void) {
    static char name[6 * 65];
    call(UNAME, name);
    call(UNAME, 0);
    call(EXIT, 0);
}
