/* Mappings, their protection and locking, and sealed memory files. */
#ifndef SYS_mseal
#define SYS_mseal 462
#endif

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define VMA_FLAGS "vm_area_struct.vm_flags|vm_area_struct.flags"
#define MPROTECT "do_mprotect_pkey sys_mprotect"
#define MREMAP "do_mremap sys_mremap"
#define MADVISE_VMA "madvise_vma_behavior madvise_walk_vmas"

static long map_pages(int count, int flags) {
    return MUST(mmap(NULL, count * PAGE, READ_WRITE, ANONYMOUS | flags, -1, 0));
}

static int sealed_file(int seals) {
    int file = MUST(memfd_create("sealed", MFD_ALLOW_SEALING));
    MUST(ftruncate(file, PAGE));
    MUST(fcntl(file, F_ADD_SEALS, seals));
    return file;
}

CASE(map_nothing, EINVAL, "do_mmap", "arg2") { FAIL(mmap, 0, 0, PROT_READ, ANONYMOUS, -1); }

CASE(map_without_type, EINVAL, "do_mmap", "arg4") { FAIL(mmap, 0, PAGE, PROT_READ, MAP_ANONYMOUS, -1); }

CASE(map_at_odd_offset, EINVAL, "sys_mmap", "arg6") { FAIL(mmap, 0, PAGE, PROT_READ, MAP_SHARED, open_file(O_RDONLY), 100); }

CASE(map_closed_file, EBADF, "ksys_mmap_pgoff", "arg5") { FAIL(mmap, 0, PAGE, PROT_READ, MAP_SHARED, CLOSED_FD); }

CASE(map_read_only_file_writable, EACCES, "do_mmap", "file.f_mode") {
    FAIL(mmap, 0, PAGE, READ_WRITE, MAP_SHARED, open_file(O_RDONLY));
}

CASE(map_pipe, ENODEV, "do_mmap", "file_operations.mmap|file_operations.mmap_prepare") {
    FAIL(mmap, 0, PAGE, PROT_READ, MAP_PRIVATE, make_pipe(0).reader);
}

CASE(map_code_on_noexec, EPERM, "do_mmap", "vfsmount.mnt_flags") {
    MUST(chdir(mount_tmpfs("volume", MS_NOEXEC, NULL)));
    FAIL(mmap, 0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, open_file(O_RDONLY));
}

CASE(map_over_mapping, EEXIST, "do_mmap", "arg1|arg4") {
    FAIL(mmap, map_pages(1, 0), PAGE, PROT_READ, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

CASE(map_past_address_limit, ENOMEM, "__mmap_setup __mmap_region mmap_region", "rlimit.rlim_cur") {
    limit(RLIMIT_AS, 64 << 20);
    FAIL(mmap, 0, 128 << 20, PROT_READ, ANONYMOUS, -1);
}

CASE(map_past_lock_limit, EAGAIN, "do_mmap", "rlimit.rlim_cur") {
    limit(RLIMIT_MEMLOCK, PAGE);
    become_nobody();
    FAIL(mmap, 0, 4 * PAGE, PROT_READ, ANONYMOUS | MAP_LOCKED, -1);
}

CASE(map_more_than_memory, ENOMEM, "__vm_enough_memory", "global:_totalram_pages|global:total_swap_pages") {
    FAIL(mmap, 0, 1L << 40, READ_WRITE, ANONYMOUS, -1);
}

CASE(unmap_odd_address, EINVAL, "do_vmi_munmap", "arg1") { FAIL(munmap, map_pages(1, 0) + 1, PAGE); }

CASE(unmap_sealed, EPERM, "vms_gather_munmap_vmas", VMA_FLAGS) {
    long page = map_pages(1, 0);
    MUST(syscall(SYS_mseal, page, PAGE, 0));
    FAIL(munmap, page, PAGE);
}

CASE(protect_odd_address, EINVAL, MPROTECT, "arg1") { FAIL(mprotect, map_pages(1, 0) + 1, PAGE, PROT_READ); }

CASE(protect_with_unknown_bits, EINVAL, MPROTECT, "arg3") { FAIL(mprotect, map_pages(1, 0), PAGE, 0x100); }

CASE(protect_read_only_file_writable, EACCES, MPROTECT, VMA_FLAGS) {
    FAIL(mprotect, MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open_file(O_RDONLY), 0)), PAGE, READ_WRITE);
}

CASE(protect_sealed, EPERM, "mprotect_fixup", VMA_FLAGS) {
    long page = map_pages(1, 0);
    MUST(syscall(SYS_mseal, page, PAGE, 0));
    FAIL(mprotect, page, PAGE, PROT_READ);
}

CASE(remap_fixed_without_move, EINVAL, "check_mremap_params " MREMAP, "arg4|vma_remap_struct.flags") {
    FAIL(mremap, map_pages(1, 0), PAGE, PAGE, MREMAP_FIXED, UNMAPPED);
}

CASE(remap_grow_into_neighbour, ENOMEM, "expand_vma mremap_at " MREMAP, "arg4|vma_remap_struct.flags") {
    FAIL(mremap, map_pages(4, 0), PAGE, 2 * PAGE);
}

CASE(lock_with_zero_limit, EPERM, "do_mlock", "rlimit.rlim_cur " NO_CAPABILITY) {
    limit(RLIMIT_MEMLOCK, 0);
    become_nobody();
    FAIL(mlock, map_pages(1, 0), PAGE);
}

CASE(lock_past_limit, ENOMEM, "do_mlock", "rlimit.rlim_cur " NO_CAPABILITY) {
    limit(RLIMIT_MEMLOCK, PAGE);
    become_nobody();
    FAIL(mlock, map_pages(4, 0), 4 * PAGE);
}

CASE(lock_all_on_fault_alone, EINVAL, "sys_mlockall", "arg1") { FAIL(mlockall, MCL_ONFAULT); }

CASE(sync_both_ways, EINVAL, "sys_msync", "arg3") { FAIL(msync, map_pages(1, 0), PAGE, MS_SYNC | MS_ASYNC); }

CASE(invalidate_locked, EBUSY, "sys_msync", VMA_FLAGS) { FAIL(msync, map_pages(1, MAP_LOCKED), PAGE, MS_INVALIDATE); }

CASE(advise_unknown, EINVAL, "do_madvise sys_madvise", "arg3") { FAIL(madvise, map_pages(1, 0), PAGE, 77); }

CASE(remove_anonymous_pages, EINVAL, "madvise_remove " MADVISE_VMA, "vm_area_struct.vm_file") {
    FAIL(madvise, map_pages(1, 0), PAGE, MADV_REMOVE);
}

CASE(free_locked_pages, EINVAL, "madvise_dontneed_free " MADVISE_VMA, VMA_FLAGS) {
    FAIL(madvise, map_pages(1, MAP_LOCKED), PAGE, MADV_FREE);
}

CASE(advise_pipe, ESPIPE, "generic_fadvise", "inode.i_mode") { FAIL(fadvise64, make_pipe(0).reader); }

/* Seals */

CASE(write_sealed_file, EPERM, "shmem_write_begin", "shmem_inode_info.seals") { FAIL(write, sealed_file(F_SEAL_WRITE), "x", 1); }

CASE(shrink_sealed_file, EPERM, "shmem_setattr", "shmem_inode_info.seals") { FAIL(ftruncate, sealed_file(F_SEAL_SHRINK), 1); }

CASE(seal_after_last_seal, EPERM, "memfd_add_seals memfd_fcntl", "shmem_inode_info.seals") {
    FAIL(fcntl, sealed_file(F_SEAL_SEAL), F_ADD_SEALS, F_SEAL_GROW);
}

CASE(map_sealed_file_writable, EPERM, "check_write_seal memfd_check_seals_mmap do_mmap", "shmem_inode_info.seals") {
    FAIL(mmap, 0, PAGE, READ_WRITE, MAP_SHARED, sealed_file(F_SEAL_WRITE));
}

CASE(seal_writable_mapping, EBUSY, "mapping_deny_writable memfd_add_seals memfd_fcntl", "address_space.i_mmap_writable") {
    int file = sealed_file(0);
    MUST(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, file, 0));
    FAIL(fcntl, file, F_ADD_SEALS, F_SEAL_WRITE);
}

CASE(populate_read_only, EINVAL, "madvise_populate madvise_do_behavior", "vm_area_struct.vm_flags") {
    FAIL(madvise, MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), PAGE, 23 /* MADV_POPULATE_WRITE */);
}

CASE(no_huge_pages, ENOMEM, "hugetlb_acct_memory gather_surplus_pages hugetlb_reserve_pages", "hstate.nr_overcommit_huge_pages|hstate.free_huge_pages") {
    FAIL(mmap, 0, 2 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1);
}

CASE(swap_on_tmpfs, EINVAL, "sys_swapon", "address_space_operations.read_folio") { FAIL(swapon, make_file("file", 0600)); }

CASE(bind_memory_to_absent_node, EINVAL, "mpol_new_nodemask mpol_set_nodemask", "user|task_struct.mems_allowed") {
    FAIL(set_mempolicy, 2 /* MPOL_BIND */, &(long){1 << 5}, 64);
}

CASE(sync_unmapped, ENOMEM, "sys_msync", "vm_area_struct.vm_start") { FAIL(msync, UNMAPPED, PAGE, MS_SYNC); }

CASE(protect_unmapped, ENOMEM, "do_mprotect_pkey", "arg1|mm_struct.mm_mt") { FAIL(mprotect, UNMAPPED, PAGE, PROT_READ); }

CASE(protect_past_data_limit, ENOMEM, "mprotect_fixup", "mm_struct.data_vm rlimit.rlim_cur") {
    long pages = MUST(mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 0));
    limit(RLIMIT_DATA, PAGE);
    FAIL(mprotect, pages, PAGE, READ_WRITE);
}

CASE(residence_of_unmapped, ENOMEM, "do_mincore sys_mincore", "arg1|mm_struct.mm_mt") { FAIL(mincore, UNMAPPED, PAGE, buffer); }

CASE(truncate_huge_file_to_odd_size, EINVAL, "hugetlbfs_setattr", "arg2|iattr.ia_size hstate.mask") {
    FAIL(ftruncate, MUST(memfd_create("huge", MFD_HUGETLB)), PAGE);
}
