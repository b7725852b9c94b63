/* Three calls of work() with known line counts, under names that would act in a careless output.
 * Before each call it prints the monotonic time and a label. A comment tells each line's count. */
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>

static volatile int sink;

void leaf(void) __asm__("\"=1+1;</script><b>&x \033[31m 7\"");

__attribute__((noinline)) void leaf(void)
{
	sink++; /* 21 */
}

__attribute__((noinline)) void work(int rounds)
{
	for (int i = 0; i < rounds; i++)
		leaf(); /* 21 */
	if (sink < 0) /* 3 */
		sink = 0; /* 0 */
}

int main(void)
{
	prctl(PR_SET_NAME, "=2+2;<b>\033[2J");
	for (int call = 1; call <= 3; call++) {
		struct timespec now;

		clock_gettime(CLOCK_MONOTONIC, &now);
		printf("%ld.%09ld <b>before %d\n", now.tv_sec, now.tv_nsec, call);
		work(7);
	}
	return 0;
}
