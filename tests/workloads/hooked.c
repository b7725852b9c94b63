/* Runs a command while an empty BPF program is attached to a kernel function through a trampoline.
 * Usage: hooked fentry|fexit FUNCTION COMMAND.. */
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long must(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

/* How many bytes follow a type's head. */
static size_t tail_of(const struct btf_type *type) {
    switch (BTF_INFO_KIND(type->info)) {
    case BTF_KIND_INT: case BTF_KIND_VAR: case BTF_KIND_DECL_TAG: return 4;
    case BTF_KIND_ARRAY: return 12;
    case BTF_KIND_ENUM: case BTF_KIND_FUNC_PROTO: return 8 * BTF_INFO_VLEN(type->info);
    case BTF_KIND_STRUCT: case BTF_KIND_UNION: case BTF_KIND_DATASEC: case BTF_KIND_ENUM64:
        return 12 * BTF_INFO_VLEN(type->info);
    default: return 0;
    }
}

static int function_id(const char *name) {
    static char btf[32 << 20] __attribute__((aligned(4)));
    int file = must(open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC), "BTF");
    for (long at = 0, got; (got = must(read(file, btf + at, sizeof btf - at), "BTF")) > 0;) at += got;
    const struct btf_header *header = (void *)btf;
    const char *types = btf + header->hdr_len + header->type_off, *names = btf + header->hdr_len + header->str_off;
    for (size_t at = 0, id = 1; at < header->type_len; id++) {
        const struct btf_type *type = (void *)(types + at);
        if (BTF_INFO_KIND(type->info) == BTF_KIND_FUNC && !strcmp(names + type->name_off, name)) return id;
        at += sizeof *type + tail_of(type);
    }
    fprintf(stderr, "the kernel has no function %s\n", name);
    exit(1);
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_TRACING, .insn_cnt = 2, .prog_name = "hook",
                           .insns = (unsigned long)code, .license = (unsigned long)"GPL",
                           .expected_attach_type = strcmp(argv[1], "fexit") ? BPF_TRACE_FENTRY : BPF_TRACE_FEXIT,
                           .attach_btf_id = function_id(argv[2])};
    static union bpf_attr attach;
    attach.raw_tracepoint.prog_fd = must(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load), "load");
    /* The copy stays open across the exec, and keeps the program attached. */
    dup(must(syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof attach), "attach"));
    must(execvp(argv[3], argv + 3), argv[3]);
}
