/* Asks for a whole CPU under SCHED_DEADLINE. The kernel's helper answers -1, and its caller EBUSY. */
#include <errno.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define POLICY_DEADLINE 6
#define PERIOD_NS 100000000

struct attributes {
	uint32_t size, policy;
	uint64_t flags;
	uint32_t nice, priority;
	uint64_t runtime, deadline, period;
};

int main(void)
{
	struct attributes all = {
		.size = sizeof(all), .policy = POLICY_DEADLINE,
		.runtime = PERIOD_NS, .deadline = PERIOD_NS, .period = PERIOD_NS,
	};

	return !(syscall(SYS_sched_setattr, 0, &all, 0) == -1 && errno == EBUSY);
}
