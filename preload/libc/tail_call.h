/* Wrappers that leave no frame on the stack, whatever the compiler's flags: for calls that look at their return
 * address, or return twice. */
#ifndef SDP_PRELOAD_LIBC_TAIL_CALL_H
#define SDP_PRELOAD_LIBC_TAIL_CALL_H

/* Returns the function to jump to. It may change the call's first three arguments. */
typedef void *tail_call_chooser(void *arguments[3], const void *caller);

#if defined(__x86_64__)
#define TAIL_CALL_CODE(chooser)                                                                         \
    "endbr64\n sub $24, %rsp\n .cfi_def_cfa_offset 32\n mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n"         \
    "mov %rdx, 16(%rsp)\n mov %rsp, %rdi\n mov 24(%rsp), %rsi\n call " #chooser "\n mov (%rsp), %rdi\n" \
    "mov 8(%rsp), %rsi\n mov 16(%rsp), %rdx\n add $24, %rsp\n .cfi_def_cfa_offset 8\n jmp *%rax\n"
#else
#define TAIL_CALL_CODE(chooser)                                                                                 \
    "hint 34\n stp x29, x30, [sp, -48]!\n .cfi_def_cfa_offset 48\n .cfi_offset 29, -48\n .cfi_offset 30, -40\n" \
    "stp x0, x1, [sp, 16]\n str x2, [sp, 32]\n add x0, sp, 16\n mov x1, x30\n bl " #chooser "\n mov x16, x0\n"  \
    "ldp x0, x1, [sp, 16]\n ldr x2, [sp, 32]\n ldp x29, x30, [sp], 48\n .cfi_def_cfa_offset 0\n"                \
    ".cfi_restore 29\n .cfi_restore 30\n br x16\n"
#endif

/* Exports `name`. The chooser's definition must follow, and not be static. */
#define TAIL_CALL_WRAPPER(name, chooser)                                                           \
    __attribute__((used)) tail_call_chooser chooser;                                               \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", %function\n.p2align 4\n" #name \
            ":\n.cfi_startproc\n" TAIL_CALL_CODE(chooser) ".cfi_endproc\n.size " #name ", . - " #name "\n.popsection")

#endif
