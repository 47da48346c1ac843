#!/usr/bin/env bash
# The scripts that judge the project must be able to fail it.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

top=$(realpath "$(dirname "$0")/../..")

has_ended() {
	[[ $(ps -o stat= -p "$1") != [^Z]* ]]
}

with_fabric_keeps_the_status_and_leaves_nothing() {
	local directory sleeper agent

	expect 7 "$top/tests/with-fabric" sh -c '
		timeout 100 "$VERBENA" run -- sh -c "test -e /dev/infiniband; echo >up; sleep 100" &
		until [ -e up ]; do sleep 0.01; done
		echo "$VERBENA_DIR" $! "$("$VERBENA" status --json | jq .agent_pid)"
		exit 7'
	read -r directory sleeper agent <<<"$out"
	[[ $directory != "$VERBENA_DIR" && ! -e $directory ]]
	at_least "$agent" 1
	await has_ended "$sleeper"
	await has_ended "$agent"
}

with_fabric_cleans_up_on_a_signal() {
	"$top/tests/with-fabric" sh -c 'echo "$VERBENA_DIR" $$ >new; mv new up; exec sleep 100' &
	await test -e up
	kill $!
	wait $! || equals $? 143
	read -r directory sleeper <up
	[[ ! -e $directory ]]
	await has_ended "$sleeper"
}

check_layers_refuses_an_upward_include() {
	mkdir -p src/{base,device}
	echo '#include "base/a.h"' >src/device/b.h
	echo '#include <stdio.h>' >src/base/a.h
	expect 0 "$top/scripts/check-layers"
	echo '#include "device/b.h"' >>src/base/a.h
	expect 123 "$top/scripts/check-layers"
	contains "$out" "src/base/a.h:2: base includes device/b.h"
	echo '#include "../device/b.h"' >src/base/a.h
	expect 123 "$top/scripts/check-layers"
	mv src/base src/elsewhere
	expect 123 "$top/scripts/check-layers"
	contains "$out" "elsewhere has no layer"
}

check_layers_refuses_a_sideways_include() {
	mkdir -p src/agent compat
	echo '#include "preload/a.h"' | tee src/agent/a.c >compat/a.c
	echo '#include "cli/cli.h"' >compat/b.c
	expect 123 "$top/scripts/check-layers"
	equals "$out" "compat/b.c:1: compat includes cli/cli.h, which is in no lower layer
src/agent/a.c:1: agent includes preload/a.h, which is in no lower layer"
}

check_layers_orders_subfolders_and_named_files() {
	mkdir -p src/link/{ring,udp}
	echo '#include "link/flow.h"' >src/link/ring/a.h
	echo '#include "link/ring/a.h"' >src/link/stack.c
	expect 0 "$top/scripts/check-layers"
	echo '#include "link/ring/a.h"' | tee src/link/flow.h >src/link/udp/b.c
	mkdir src/link/new
	echo >src/link/new/c.c
	expect 123 "$top/scripts/check-layers"
	equals "$out" "src/link/flow.h:1: link/. includes link/ring/a.h, which is in no lower layer
src/link/new/c.c:1: link/new has no layer in scripts/check-layers
src/link/udp/b.c:1: link/udp includes link/ring/a.h, which is in no lower layer"
}

check_cycles_allows_only_a_table_to_lead_upwards() {
	echo 'void low(void); void (*high_ops)(void); void high(void) { low(); }' >high.c
	echo 'extern void (*high_ops)(void); void low(void) { high_ops(); }' >low.c
	echo 'void high(void); void low(void) { high(); }' >cyclic.c
	cc -c high.c low.c cyclic.c
	expect 0 "$top/scripts/check-cycles" high.o low.o
	expect 1 "$top/scripts/check-cycles" high.o cyclic.o
}

run_tests_counts_cases() {
	cat >meson.build <<-'END'
		project('sample')
		sh = find_program('sh')
		foreach name, script : {
		  'good': 'echo 1..3; echo ok 1; echo ok 2; echo "ok 3 # SKIP"',
		  'bad': 'echo 1..2; echo ok 1; echo not ok 2; echo "# why"',
		  'crash': 'echo 1..1; echo ok 1; exit 3',
		  'short': 'echo 1..2; echo ok 1',
		}
		  test(name, sh, args: ['-c', script], protocol: 'tap')
		endforeach
		test('plain', sh, args: ['-c', 'true'])
	END
	meson setup build
	expect 0 "$top/scripts/run-tests" build good plain
	equals "${out##*$'\n'}" "3 passed, 0 failed, 1 skipped"
	expect 1 "$top/scripts/run-tests" build
	equals "${out##*$'\n'}" "6 passed, 3 failed, 1 skipped"
	equals "$(tail -n 4 .out | grep -c '^FAILED: ')" 3
	contains "$out" "FAILED: bad: not ok 2 # why"
	expect 1 "$top/scripts/run-tests" build --suite none
	equals "${out##*$'\n'}" "0 passed, 1 failed"
}

# ci_ends_with STATUS LAST_LINE FAILING: in a tree whose stages do nothing, but for one that fails.
ci_ends_with() {
	mkdir .ci scripts
	cp "$top/.ci/run" .ci
	cp "$top/scripts/test-all" scripts
	cat >Makefile <<-'END'
		test: ; @scripts/test-all build
		everything: ; @mkdir build; test $@ != $(FAILING)
		%: ; @test $@ != $(FAILING) || { echo FAILED: a case; echo log of $@; false; }
	END
	printf '#!/bin/sh\ntest $FAILING != lint\n' >scripts/lint
	printf '#!/bin/sh\n[ $FAILING = tests ] || echo 5 passed, 0 failed, 2 skipped\n' >scripts/run-tests
	chmod +x scripts/*
	FAILING=$3 expect "$1" env -u MAKEFLAGS -u MAKELEVEL .ci/run
	equals "${out##*$'\n'}$err" "$2"
	[[ $3 != fuzz ]] || matches "$out" $'log of fuzz.*\nfuzz.log:FAILED: a case\n8 passed'
}

bench_runs_the_rows_that_are_named() {
	expect 0 "$top/bench/run" --rounds 2 'start*'
	matches "$out" "ibv_devices.* ms .*<= 50 (met|MISSED).*ibv_devinfo.* ms "
	equals "$(wc -l <.out)" 3
	expect 2 "$top/bench/run" nonsense
	contains "$err" "the rows are send_lat"
}

bench_fails_when_a_program_does() {
	VERBENA=/bin/false expect 1 "$top/bench/run" --rounds 1 start send_lat_one_core
	matches "$out" "ib_send_lat.*failed.*ibv_devices.*failed"
	[[ $out != *met* ]]
}

check with_fabric_keeps_the_status_and_leaves_nothing
check with_fabric_cleans_up_on_a_signal
check check_layers_refuses_an_upward_include
check check_layers_refuses_a_sideways_include
check check_layers_orders_subfolders_and_named_files
check check_cycles_allows_only_a_table_to_lead_upwards
check run_tests_counts_cases
check ci_ends_with 0 "9 passed, 0 failed, 2 skipped" nothing
check ci_ends_with 2 "8 passed, 1 failed, 2 skipped" fuzz
check ci_ends_with 2 "8 passed, 1 failed, 2 skipped" lint
check ci_ends_with 2 "4 passed, 1 failed" tests
check ci_ends_with 2 "0 passed, 1 failed" everything
check bench_runs_the_rows_that_are_named
check bench_fails_when_a_program_does
finish
