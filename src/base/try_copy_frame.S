/*
 * try_copy(): see try_copy.h. It saves its arguments and the registers that a callee preserves, and
 * notes where. After a fault, the thread resumes at try_copy_failed with that stack pointer. This
 * is setjmp() and longjmp() at a third of the cost.
 */

#if defined(__x86_64__)
#include <cet.h>
#endif

	.text
	.balign	16
	.globl	try_copy, try_copy_failed
	.hidden	try_copy, try_copy_failed
	.type	try_copy, %function
try_copy:
	.cfi_startproc

#if defined(__x86_64__)

	_CET_ENDBR
	.irp	register, rbx, rbp, r12, r13, r14, r15, rdx, rsi, rdi
	push	%\register
	.cfi_adjust_cfa_offset 8
	.endr
	.cfi_offset rbx, -16
	mov	try_copy_frame@gottpoff(%rip), %rbx
	mov	%rsp, %fs:(%rbx)
	call	*%rcx
	movq	$0, %fs:(%rbx)
	mov	$1, %eax
	add	$64, %rsp
	.cfi_remember_state
	.cfi_adjust_cfa_offset -64
	pop	%rbx
	.cfi_adjust_cfa_offset -8
	ret

try_copy_failed:
	.cfi_restore_state
	.irp	register, rdi, rsi, rdx, r15, r14, r13, r12, rbp, rbx
	pop	%\register
	.cfi_adjust_cfa_offset -8
	.endr
	xor	%eax, %eax
	ret

#elif defined(__aarch64__)

/* With @pair stp, saves what only a failure needs; with ldp, restores it. */
.macro others pair
	\pair	x20, x21, [sp, 48]
	\pair	x22, x23, [sp, 64]
	\pair	x24, x25, [sp, 80]
	\pair	x26, x27, [sp, 96]
	\pair	x28, x29, [sp, 112]
	\pair	d8, d9, [sp, 128]
	\pair	d10, d11, [sp, 144]
	\pair	d12, d13, [sp, 160]
	\pair	d14, d15, [sp, 176]
.endm

	hint	34 /* bti c */
	stp	x0, x1, [sp, -192]!
	.cfi_adjust_cfa_offset 192
	str	x2, [sp, 16]
	stp	x19, x30, [sp, 32]
	.cfi_offset x19, -160
	.cfi_offset x30, -152
	others	stp
	mrs	x4, tpidr_el0
	adrp	x19, :gottprel:try_copy_frame
	ldr	x19, [x19, :gottprel_lo12:try_copy_frame]
	add	x19, x19, x4
	mov	x4, sp
	str	x4, [x19]
	blr	x3
	str	xzr, [x19]
	mov	w0, 1
1:	ldp	x19, x30, [sp, 32]
	.cfi_remember_state
	add	sp, sp, 192
	.cfi_adjust_cfa_offset -192
	ret

try_copy_failed:
	.cfi_restore_state
	others	ldp
	mov	w0, 0
	b	1b

#else
#error "try_copy() exists for x86-64 and arm64 only"
#endif

	.cfi_endproc
	.size	try_copy, . - try_copy

	.section .note.GNU-stack, "", %progbits
