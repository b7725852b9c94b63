/* Runs a loop of three instructions, one of them a branch, as often as its argument says. */
#include <stdlib.h>

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? atol(argv[1]) : 1;

	__asm__ volatile("1: nop; dec %0; jnz 1b" : "+r"(rounds));
	return 0;
}
