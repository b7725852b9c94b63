/* A 32-bit program that calls getpid through the vDSO, and then exits. Build: cc -m32 -static -nostdlib */
asm(".globl _start\n"
    "_start: mov (%esp), %eax\n"
    "lea 8(%esp,%eax,4), %esi\n"
    /* Past the environment lies the auxiliary vector, whose entry 32 is AT_SYSINFO. */
    "1: lodsl\n test %eax, %eax\n jnz 1b\n"
    "2: lodsl\n mov %eax, %ecx\n lodsl\n cmp $32, %ecx\n jne 2b\n"
    "push %eax\n call through_vdso\n"
    "mov $1, %eax\n xor %ebx, %ebx\n int $0x80\n"
    ".globl through_vdso\n .type through_vdso, @function\n"
    "through_vdso: mov $20, %eax\n call *4(%esp)\n ret\n .size through_vdso, . - through_vdso\n");
