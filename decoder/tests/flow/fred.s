# The outline of a kernel that uses FRED, where every event enters by the same functions.
.macro function name
.type \name, @function
\name:
.endm
.macro end name
.size \name, . - \name
.endm

function asm_fred_entrypoint_user
    call do_syscall_64
    .byte 0xf3, 0x0f, 0x01, 0xca    # eretu
end asm_fred_entrypoint_user

function do_syscall_64
    call __x64_sys_getpid
    ret
end do_syscall_64

function __x64_sys_getpid
    nop
    nop
    nop
    ret
end __x64_sys_getpid

function asm_fred_entrypoint_kernel
    call fred_entry_from_kernel
    .byte 0xf2, 0x0f, 0x01, 0xca    # erets
end asm_fred_entrypoint_kernel

function fred_entry_from_kernel
    jz 1f
    jmp fred_extint
1:  call exc_page_fault
    ret
end fred_entry_from_kernel

function fred_extint
    nop
    ret
end fred_extint

function exc_page_fault
    nop
    nop
    ret
end exc_page_fault
