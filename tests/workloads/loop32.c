/* A 32-bit program with no C library. In 64-bit mode its `dec` would be a prefix. */
__asm__(".globl _start\n"
	"_start: mov $100, %ebx\n"
	"1: dec %ebx\n"
	"jnz 1b\n"
	"mov $1, %eax\n"
	"nop\n"
	"int $0x80\n");
