/*
 * dlopen(), dlsym() and dlvsym(): see dlopen.c. Each calls route_NAME with its own arguments, puts
 * the first word of the answer in place of its first argument, and jumps to the second.
 */

#if defined(__x86_64__)

#include <cet.h>

.macro jump_along route
	_CET_ENDBR
	sub	$24, %rsp
	.cfi_adjust_cfa_offset 24
	mov	%rsi, (%rsp)
	mov	%rdx, 8(%rsp)
	call	\route
	mov	%rax, %rdi
	mov	%rdx, %r11
	mov	(%rsp), %rsi
	mov	8(%rsp), %rdx
	add	$24, %rsp
	.cfi_adjust_cfa_offset -24
	jmp	*%r11
.endm

#elif defined(__aarch64__)

.macro jump_along route
	hint	34 /* bti c */
	stp	x29, x30, [sp, -32]!
	.cfi_adjust_cfa_offset 32
	.cfi_offset x29, -32
	.cfi_offset x30, -24
	mov	x29, sp
	stp	x1, x2, [sp, 16]
	bl	\route
	mov	x16, x1
	ldp	x1, x2, [sp, 16]
	ldp	x29, x30, [sp], 32
	.cfi_adjust_cfa_offset -32
	.cfi_restore x29
	.cfi_restore x30
	br	x16
.endm

#else
#error "the loader's hooks exist for x86-64 and arm64 only"
#endif

.macro hook name
	.text
	.balign	16
	.globl	\name
	.type	\name, %function
\name:
	.cfi_startproc
	jump_along route_\name
	.cfi_endproc
	.size	\name, . - \name
.endm

	hook	dlopen
	hook	dlsym
	hook	dlvsym

	.section .note.GNU-stack, "", %progbits
