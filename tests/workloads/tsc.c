/* Prints the time stamp counter. */
#include <stdio.h>

int main(void)
{
	printf("%llu\n", __builtin_ia32_rdtsc());
	return 0;
}
