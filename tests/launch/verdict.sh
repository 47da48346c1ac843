#!/usr/bin/env bash
# What `verbena run` concludes about a whole job.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

confined=$(dirname "$VERBENA")/tests/launch/confined
namespaces=(unshare --user --map-root-user)

needs_namespaces() {
	"${namespaces[@]}" --net true 2>/dev/null || skip "no user namespaces"
}

traffic_is_required() {
	expect 0 "$VERBENA" run --require-traffic -- "$confined" open transfer
	equals "$err" ""
	expect 1 "$VERBENA" run --require-traffic -- true
	matches "$err" "^verbena: --require-traffic: .*none of its processes opened the adapter$"
	expect 1 "$VERBENA" run --require-traffic -- "$confined" open cm
	matches "$err" "^verbena: --require-traffic: .*it opened the adapter[^
]*$"
	expect 3 "$VERBENA" run --require-traffic -- sh -c 'exit 3'
	equals "$err" ""
}

traffic_counts_wherever_it_is_in_the_job() {
	expect 0 "$VERBENA" run --require-traffic -- sh -c '"$0" open transfer die; true' "$confined"
	expect 0 "$VERBENA" run --require-traffic -- "$confined" open transfer close open
	expect 0 "$VERBENA" run --require-traffic -- \
		"$VERBENA" run --fabric other --require-traffic -- "$confined" open transfer
}

another_jobs_traffic_does_not_count() {
	local status=0

	"$VERBENA" run --require-traffic -- "$confined" open "done" await &
	await test -e "done"
	"$VERBENA" run -- "$confined" open transfer
	touch go
	wait $! || status=$?
	equals "$status" 1
}

each_finding_comes_once_with_its_count_and_hosts() {
	expect 0 "$VERBENA" run --report found -- sh -c '
		for host in node10 node2 node2; do "$0" run --host "$host" "$1" open mistake; done
		"$0" run --host node3 "$1" open mistake die; true' "$VERBENA" "$confined"
	equals "$(grep -c 'error \[mr-access-flags\]' .err)" 1
	matches "$err" "host +node10.*summary: 1 error, 0 warnings
==[0-9]+== repeated \[mr-access-flags\] 12 times in all at make_mistake confined.c:[0-9]+, \
on hosts node2 node3 node10 \(error\)$"
	equals "$(jq -c '[.version, .type, .count, .host, .hosts]' found)" \
		'[1,"finding",1,"node10",null]
[1,"repeated",12,"node10",["node2","node3","node10"]]'
}

the_summary_shows_what_a_test_runner_has_swallowed() {
	expect 9 "$VERBENA" run --error-exitcode 9 -- sh -c '"$0" 2>log' \
		"$(dirname "$VERBENA")/examples/bugs/stale_key"
	contains "$(<log)" "error [mr-stale-lkey]"
	matches "$err" "seen \[mr-stale-lkey\] 1 time at post_write"
}

a_rebuilt_program_gets_its_own_lines() {
	local bugs

	bugs=$(dirname "$VERBENA")/examples/bugs
	expect 0 "$VERBENA" run --check -- sh -c \
		'for bug in stale_key off_by_one; do cp "$0/$bug" program && ./program; done' "$bugs"
	matches "$err" "main stale_key.c:.*main off_by_one.c:"
}

an_error_needs_no_file() {
	expect 9 "$VERBENA" run --error-exitcode 9 -- \
		sh -c 'rm "$VERBENA_DIR"/.job-* && "$0" open mistake' "$confined"
	TMPDIR=/proc expect 9 "$VERBENA" run --error-exitcode 9 -- "$confined" open mistake
}

an_error_needs_no_descriptor() {
	expect 9 "$VERBENA" run --error-exitcode 9 -- "$confined" open exhaust mistake
	contains "$err" "error [mr-access-flags]"
}

an_error_crosses_namespaces() {
	needs_namespaces
	expect 9 "$VERBENA" run --error-exitcode 9 -- \
		"${namespaces[@]}" --net --ipc --pid --fork "$confined" open mistake
	equals "$(find "$VERBENA_DIR" -maxdepth 1 -ignore_readdir_race -name '.job-*')" ""
}

an_error_counts_under_a_report_of_its_own() {
	expect 9 "$VERBENA" run --error-exitcode 9 -- env VERBENA_REPORT=found "$confined" open mistake
	equals "$(jq -r .count found)" $'1\n3'
}

there_is_no_verdict_without_the_reporter() {
	local status=0 address

	"$VERBENA" run --error-exitcode 9 -- "$confined" "done" await 2>log &
	await test -e "done"
	address=$(echo "$VERBENA_DIR"/.job-*)
	kill -KILL "$(ss -Hxlp src "$address" | sed 's/.*pid=\([0-9]*\).*/\1/')"
	touch go
	wait $! || status=$?
	rm "$address"
	equals "$status" 125
	contains "$(<log)" "there is no verdict"
}

a_full_disk_leaves_whole_lines() {
	needs_namespaces
	mkdir small
	expect 0 "${namespaces[@]}" --mount sh -ec '
		mount -t tmpfs -o size=256k none small
		printf "{\"pad\":\"%$(($(getconf PAGESIZE) - 100))s\"}\n" "" >small/found
		! cat /dev/zero 2>/dev/null >small/pad
		"$0" run --report small/found -- "$1" open mistake
		rm small/pad
		"$0" run --report small/found -- "$1" open mistake
		jq -r .type small/found' "$VERBENA" "$confined"
	contains "$err" "small/found: No space left on device"
	equals "$out" $'null\nfinding\nrepeated'
}

a_torn_line_spoils_only_itself() {
	printf '{"version":1,"ty' >found
	expect 0 "$VERBENA" run --report found -- "$confined" open mistake
	equals "$(tail -n +2 found | jq -r .type)" $'finding\nrepeated'
}

a_report_may_go_to_a_pipe() {
	equals "$("$VERBENA" run --report /dev/stdout -- "$confined" open mistake | jq -r .type)" \
		$'finding\nrepeated'
}

probes_are_for_the_pedantic() {
	expect 0 "$VERBENA" run --check -- "$confined" open probe
	equals "$err" ""
	expect 0 "$VERBENA" run --check=pedantic -- "$confined" open probe
	matches "$err" "\[unsupported\] ibv_reg_dmabuf_mr.*\[device-limit\] ibv_create_qp"
	expect 0 "$VERBENA" run --check -- sh -c 'fi_info -p verbs && ucx_info -d'
	equals "$err" ""
}

a_probe_that_ends_the_program_is_explained() {
	expect 1 "$VERBENA" run --check -- "$confined" open dma-buf
	contains "$err" "warning [unsupported] ibv_reg_dmabuf_mr"
	expect 1 "$VERBENA" run --check -- "$confined" open probe is-first
	[[ $err != *warning* ]] || fail "$err"
}

a_forked_child_needs_no_lock_of_the_loaders() {
	expect 9 "$VERBENA" run --error-exitcode 9 -- "$confined" open forks
	contains "$err" "9 times in all"
}

check traffic_is_required
check traffic_counts_wherever_it_is_in_the_job
check another_jobs_traffic_does_not_count
check each_finding_comes_once_with_its_count_and_hosts
check the_summary_shows_what_a_test_runner_has_swallowed
check a_rebuilt_program_gets_its_own_lines
check an_error_needs_no_file
check an_error_needs_no_descriptor
check an_error_crosses_namespaces
check an_error_counts_under_a_report_of_its_own
check there_is_no_verdict_without_the_reporter
check a_full_disk_leaves_whole_lines
check a_torn_line_spoils_only_itself
check a_report_may_go_to_a_pipe
check probes_are_for_the_pedantic
check a_probe_that_ends_the_program_is_explained
check a_forked_child_needs_no_lock_of_the_loaders
finish
