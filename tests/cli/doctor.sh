#!/usr/bin/env bash
# `verbena doctor`, with and without a program.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

forbid=$(dirname "$VERBENA")/tests/cli/forbid
NOBODY=65534

# compile OUTPUT [FLAG...]: a program that does nothing.
compile() {
	cc -x c -o "$@" - <<<'int main(void) { return 0; }'
}

# script NAME FIRST_LINE
script() {
	printf '%s\n' "$2" >"$1"
	chmod +x "$1"
}

# overwrite FILE OFFSET BYTES
overwrite() {
	printf '%b' "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

accepts() {
	expect 0 "$VERBENA" doctor "$1"
	contains "$out" "$2"
}

rejects() {
	expect 1 "$VERBENA" doctor "$1"
	matches "$out" "FAIL .*$2"
}

needs_root() {
	((EUID == 0)) || skip "only root can give a file away"
	[[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "this file system is nosuid"
}

passes_here_and_really_moves_data() {
	start_agent
	expect 0 "$VERBENA" doctor
	for subject in installation "shared memory" directory agent transfer; do
		matches "$out" "ok +$subject"
	done
	at_least "$(status '.counters | .bytes_sent + .direct_bytes')" $((8 << 20))
	equals "$(status '.processes | length')" 0
}

finds_a_directory_that_others_can_enter() {
	mkdir -m 755 "$VERBENA_DIR/$VERBENA_FABRIC"
	expect 1 "$VERBENA" doctor
	matches "$out" "FAIL +agent"
	contains "$err" "mode 0700"
}

finds_a_missing_part() {
	cp "$VERBENA" .
	expect 1 ./verbena doctor
	matches "$out" "FAIL +installation"
}

finds_that_memfd_is_forbidden() {
	expect 1 "$forbid" memfd_create "$VERBENA" doctor
	matches "$out" "FAIL +shared memory .*not permitted"
}

notes_that_direct_copy_is_forbidden_and_passes() {
	expect 0 "$forbid" process_vm_writev "$VERBENA" doctor
	matches "$out" "note +direct copy .*(seccomp|ptrace_scope).*ok +transfer"
}

finds_that_direct_copy_is_fatal() {
	expect 1 "$forbid" --kill process_vm_writev "$VERBENA" doctor
	matches "$out" "FAIL +direct copy .*--direct-copy off"
	expect 0 "$forbid" --kill process_vm_writev "$VERBENA" doctor --direct-copy off
}

accepts_dynamic_programs() {
	accepts ibv_devices "/ibv_devices is dynamically linked"
	compile fixed -no-pie
	PATH=/nowhere::$PATH accepts fixed "./fixed is dynamically linked"
}

rejects_a_static_program() {
	compile static "$1"
	rejects ./static "statically linked"
}

rejects_a_library() {
	compile library.so -shared
	rejects ./library.so "is a library"
}

rejects_other_c_libraries() {
	compile musl -Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1
	rejects ./musl "another C library"
	compile lost -Wl,--dynamic-linker=/nowhere/ld-linux.so.2
	rejects ./lost "needs the loader /nowhere"
}

rejects_other_architectures() {
	compile riscv
	cp riscv narrow
	overwrite riscv 18 '\xf3\x00'
	rejects ./riscv "another architecture"
	overwrite narrow 4 '\x01'
	rejects ./narrow "32-bit"
}

rejects_a_program_that_is_set() {
	needs_root
	compile program
	chmod "$1+s" program
	accepts ./program "other users would get no adapter"
	chown $NOBODY:$NOBODY program
	chmod "$1+s" program
	rejects ./program "is set$1id"
}

rejects_a_program_with_capabilities() {
	needs_root
	compile program
	setcap cap_net_raw+p program || skip "this file system has no capabilities"
	cp "$VERBENA" .
	chmod a+rx . verbena program
	expect 1 setpriv --reuid $NOBODY --regid $NOBODY --clear-groups ./verbena doctor ./program
	matches "$out" "FAIL .*has file capabilities"
}

follows_interpreters() {
	compile static -static
	script inner "#! $PWD/static -x"
	script outer "#!/usr/bin/env -S -u A B=1 inner --flag"
	PATH=$PWD:$PATH rejects ./outer "static is statically linked"
	script plain "#!/bin/sh"
	accepts ./plain "/bin/sh is dynamically linked"
	script bare "echo hello"
	accepts ./bare "/bin/sh is dynamically linked"
}

rejects_broken_scripts() {
	script loop "#!$PWD/loop"
	rejects ./loop "nested"
	script dos $'#!/bin/sh\r'
	rejects ./dos "carriage return"
	script lost "#!/nowhere/sh"
	rejects ./lost "cannot find /nowhere/sh"
	script clean "#!/usr/bin/env -S -i /bin/sh"
	rejects ./clean "drop LD_PRELOAD"
}

rejects_what_is_no_program() {
	touch plain
	mkfifo -m 755 pipe
	head -c 100 /dev/zero >zeroes
	chmod +x zeroes
	rejects no-such-program "cannot find"
	rejects "" "cannot find"
	rejects $'./a\e[2J' 'a\?\[2J'
	rejects ./plain "not executable"
	rejects ./pipe "not a regular file"
	rejects / "not a regular file"
	rejects ./zeroes "neither"
}

rejects_a_damaged_program() {
	compile whole
	for size in 4 63 64 150; do
		head -c $size whole >part
		chmod +x part
		rejects ./part "damaged"
	done
	overwrite whole 32 '\xff\xff\xff\xff\xff\xff\xff\xff'
	rejects ./whole "damaged"
}

check passes_here_and_really_moves_data
check finds_a_directory_that_others_can_enter
check finds_a_missing_part
check finds_that_memfd_is_forbidden
check notes_that_direct_copy_is_forbidden_and_passes
check finds_that_direct_copy_is_fatal
check accepts_dynamic_programs
check rejects_a_static_program -static
check rejects_a_static_program -static-pie
check rejects_a_library
check rejects_other_c_libraries
check rejects_other_architectures
check rejects_a_program_that_is_set u
check rejects_a_program_that_is_set g
check rejects_a_program_with_capabilities
check follows_interpreters
check rejects_broken_scripts
check rejects_what_is_no_program
check rejects_a_damaged_program
finish
