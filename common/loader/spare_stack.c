#include "common/loader/spare_stack.h"

#include <sys/mman.h>

enum { STACK_SIZE = 256 << 10 };

/* Not swapcontext, of which AddressSanitizer's runtime warns on stderr. */
__attribute__((visibility("hidden"))) void call_with_stack_pointer(void (*function)(void), void *top);
__asm__(".pushsection .text\n.globl call_with_stack_pointer\n.hidden call_with_stack_pointer\n"
        ".type call_with_stack_pointer, %function\n.p2align 4\ncall_with_stack_pointer:\n.cfi_startproc\n"
#if defined(__x86_64__)
        "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"
        "mov %rsi, %rsp\n call *%rdi\n leave\n .cfi_def_cfa %rsp, 8\n ret\n"
#else
        "stp x29, x30, [sp, -16]!\n mov x29, sp\n .cfi_def_cfa 29, 16\n .cfi_offset 29, -16\n .cfi_offset 30, -8\n"
        "mov sp, x1\n blr x0\n mov sp, x29\n ldp x29, x30, [sp], 16\n ret\n"
#endif
        ".cfi_endproc\n.size call_with_stack_pointer, . - call_with_stack_pointer\n.popsection");

void call_on_spare_stack(void (*function)(void))
{
    char *stack = mmap(0, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) {
        function();
        return;
    }
    call_with_stack_pointer(function, stack + STACK_SIZE);
    munmap(stack, STACK_SIZE);
}
