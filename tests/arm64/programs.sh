#!/usr/bin/env bash
# The arm64 build as a whole, under `emulate`.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

build=$(dirname "$VERBENA")
preload_tests=$(realpath "$(dirname "$0")/../preload")

# The emulator has no silent clone(), and the demo starts the agent.
the_demo_runs() {
	contains "$(readelf --file-header "$VERBENA")" AArch64
	expect 0 "$VERBENA" demo
	demo_has_passed "$out"
}

exports_what_the_stock_library_does() {
	STOCK_LIBIBVERBS=${ARM64_ROOT:?}/usr/lib/aarch64-linux-gnu/libibverbs.so \
		expect 0 "$(dirname "$preload_tests")/with-fabric" "$preload_tests/exports.sh"
}

stock_rping_connects() {
	"$VERBENA" run -- "$ARM64_ROOT/usr/bin/rping" -s -C 10 -V &
	expect 0 "$VERBENA" wait --listen 7174
	expect 0 "$VERBENA" run -- "$ARM64_ROOT/usr/bin/rping" -c -a 127.0.0.1 -C 10 -V -v
	contains "$out" "rdma-ping-9"
	wait $!
}

# That goes through loader_jump.S.
a_program_can_come_by_dlopen() {
	LOAD_LIBRARY=libibverbs.so.1 LOAD_WITH=dlvsym \
		expect 0 "$VERBENA" run -- "$build/tests/preload/demo-by-dlopen" --probe
}

# behaves PROGRAM [OPTION...]
behaves() {
	expect 0 "$VERBENA" run -- "$build/tests/behaviour/$1" "${@:2}"
}

check the_demo_runs
check exports_what_the_stock_library_does
check stock_rping_connects
check a_program_can_come_by_dlopen
check behaves atomic
check behaves errors
check behaves ordering
check behaves transfer
check behaves unreliable
finish
