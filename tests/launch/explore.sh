#!/usr/bin/env bash
# `verbena explore`.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

careless=$(dirname "$VERBENA")/tests/launch/careless
source_file=$(realpath "$(dirname "$0")/careless.c")

a_careful_program_passes() {
	TMPDIR=$PWD expect 0 "$VERBENA" explore -- "$careless"
	matches "$out" "^([0-9]+) of ([0-9]+) faults tried: 0 failures$"
	equals "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}"
	at_least "${BASH_REMATCH[1]}" 20
	equals "$(ls)" ""
}

each_failure_comes_once_with_a_command_that_repeats_it() {
	local line repeat

	line=$(grep -n Unchecked "$source_file" | cut -d: -f1)
	expect 1 "$VERBENA" explore --host a --timeout 3 --report found -- \
		"$careless" crash hang error $'it\'s\n'
	equals "$(grep '^[a-z0-9]' .out | sed 's/^[0-9].*: //')" \
		"crash: the command dies of SIGSEGV after ibv_reg_mr=ENOMEM@2
error [object-busy] after ibv_alloc_pd=ENOMEM@2
hang: the command does not end after send=RETRY_EXC_ERR@1
3 failures"
	contains "$out" "injected at main careless.c:$line"
	equals "$(jq -r '"\(.severity) \(.rule) \(.fault) \(.host)"' found)" \
		"error injected-fault ibv_reg_mr=ENOMEM@2 a
error object-busy ibv_alloc_pd=ENOMEM@2 a
error injected-fault send=RETRY_EXC_ERR@1 a"
	repeat=$(sed -n 's/^  repeat  *verbena//p' .out | head -n 1)
	contains "$repeat" "run --check --host a --fault ibv_reg_mr=ENOMEM@2 -- "
	expect 139 bash -c "\"\$0\" $repeat; exit" "$VERBENA"
	expect 0 "$VERBENA" report --format junit found
}

an_error_that_needs_no_fault_is_not_new() {
	expect 0 "$VERBENA" explore -- "$(dirname "$VERBENA")/tests/launch/confined" open mistake
}

# Only one of these can run at a time, as with a fixed TCP port.
runs_that_disturb_each_other_are_repeated_alone() {
	expect 1 "$VERBENA" explore --jobs 4 -- flock -n lock "$careless" crash
	matches "$out" "^crash: .*faults tried: 1 failure$"
}

the_budget_ends_it() {
	expect 0 "$VERBENA" explore --jobs 1 --budget 3 --timeout 100 -- "$careless" hang
	matches "$out" "^([0-9]+) of ([0-9]+) faults tried: 0 failures$"
	((BASH_REMATCH[1] < BASH_REMATCH[2]))
}

the_command_must_work_and_use_rdma() {
	expect 125 "$VERBENA" explore -- sh -c 'echo broken; exit 3'
	contains "$err" "with no fault the command must succeed"
	contains "$out" broken
	expect 125 "$VERBENA" explore -- true
	contains "$err" "nothing to explore"
}

check a_careful_program_passes
check each_failure_comes_once_with_a_command_that_repeats_it
check an_error_that_needs_no_fault_is_not_new
check runs_that_disturb_each_other_are_repeated_alone
check the_budget_ends_it
check the_command_must_work_and_use_rdma
finish
