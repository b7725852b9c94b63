/* The only conditional branch of main() is in a function that is inlined there. */
static volatile int sink;

static inline __attribute__((always_inline)) void store_if_large(int value)
{
	if (value > 5)
		sink = value;
}

int main(int argc, char **argv)
{
	(void)argv;
	store_if_large(argc);
	return 0;
}
