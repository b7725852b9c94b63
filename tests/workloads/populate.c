/*
 * Two long calls that fail at their very end: each populates a mapping, and
 * then meets a hole. The first has argv[1] pages, and the second 5 more.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define POPULATE_WRITE 23
#define PAGE_SIZE 4096

static int populate_up_to_a_hole(size_t pages)
{
	size_t length = pages * PAGE_SIZE;
	char *area = mmap(NULL, length + PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int failed;

	if (area == MAP_FAILED)
		return 1;
	madvise(area, length, MADV_NOHUGEPAGE);
	munmap(area + length, PAGE_SIZE);
	failed = madvise(area, length + PAGE_SIZE, POPULATE_WRITE) == -1 && errno == ENOMEM;
	munmap(area, length);
	return !failed;
}

int main(int argc, char **argv)
{
	size_t pages = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;

	return populate_up_to_a_hole(pages) || populate_up_to_a_hole(pages + 5);
}
