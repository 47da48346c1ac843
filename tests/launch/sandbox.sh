#!/usr/bin/env bash
# Programs that are a container's first process, or that confine themselves.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

confined=$(dirname "$VERBENA")/tests/launch/confined
launcher=$(dirname "$VERBENA")/tests/launch/launcher
small_stack=$(dirname "$VERBENA")/tests/launch/small_stack
container=(unshare --user --map-root-user --pid --fork --kill-child --mount-proc)
finding='error \[mr-access-flags\].*make_mistake confined\.c:[0-9]+'

needs_namespaces() {
	"${container[@]}" true 2>/dev/null || skip "no user namespaces"
}

needs_root() {
	setpriv --reuid=65534 --regid=65534 --clear-groups true 2>/dev/null || skip "not root"
}

agent_has_left() {
	[[ ! -e $VERBENA_DIR/$VERBENA_FABRIC ]]
}

the_first_process_has_only_its_own_children() {
	needs_namespaces
	expect 0 "${container[@]}" "$VERBENA" run "$@" -- "$confined" is-first workers no-children
	expect 42 "${container[@]}" "$VERBENA" run "$@" -- sh -c 'ibv_devinfo; exit 42'
}

the_first_process_may_start_the_agent_itself() {
	needs_namespaces
	expect 0 "${container[@]}" sh -c 'eval "$("$0" env --check)"; exec "$@"' "$VERBENA" \
		"$confined" is-first open mistake no-children
	matches "$err" "$finding"
}

a_verdict_in_a_container_reaps_orphans() {
	needs_namespaces
	expect 5 "${container[@]}" "$VERBENA" run --error-exitcode 9 -- sh -c '
		orphan=$(sh -c "true & echo \$!")
		while [ -e "/proc/$orphan" ]; do sleep 0.01; done; exit 5'
	expect 9 "${container[@]}" "$VERBENA" run --error-exitcode 9 -- "$confined" workers
}

a_subreaper_has_only_its_own_children() {
	expect 0 "$VERBENA" run --check -- "$confined" subreaper workers no-children
	expect 0 "$launcher" --subreaper "$VERBENA" run --fabric other --check -- \
		"$confined" workers no-children
}

# Each container's end kills its agent. The layers are on two file systems, as they often are.
a_fabric_on_overlayfs_serves_run_after_run() {
	needs_namespaces
	mkdir lower top merged
	cat >script <<-'END'
		mount -t tmpfs none top && mkdir top/upper top/work &&
			mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work,xino=off \
				none merged || exit 77
		for run in 1 2 3; do
			VERBENA_DIR=merged unshare --pid --fork --mount-proc "$1" run -- "$2" open cm || exit
		done
	END
	timeout "$TIME_LIMIT_S" unshare --user --map-root-user --mount sh script "$VERBENA" "$confined"
}

nothing_is_spawned() {
	expect 0 "$VERBENA" run --check -- "$confined" no-spawn open cm transfer mistake
	matches "$err" "$finding"
}

# Its parent has gone and it has no descriptor of ours, so nothing else holds these two.
a_daemon_keeps_the_agent_and_the_reporter() {
	local first

	expect 0 "$VERBENA" run --report found -- "$confined" daemon no-spawn await open mistake "done"
	first=$(status .agent_pid)
	# Another fabric's agent shows how long an idle one stays.
	"$VERBENA" run --fabric clock -- true
	VERBENA_FABRIC=clock await agent_has_left
	"$VERBENA" run --fabric clock -- true
	VERBENA_FABRIC=clock await agent_has_left
	equals "$(status .agent_pid)" "$first"
	touch go
	await test -e "done"
	await grep -q repeated found
	await agent_has_left
}

a_daemon_does_not_hold_up_a_pipe() {
	out=$("$VERBENA" run --check -- "$confined" daemon await 2>&1)
	touch go
	equals "$out" ""
	await agent_has_left
}

reused_descriptors_are_left_alone() {
	expect 0 "$VERBENA" run --check -- \
		"$confined" open cm xrcd no-spawn reuse transfer mistake close untouched
	matches "$err" "$finding"
	expect 0 "$VERBENA" run -- "$confined" open reopen
}

findings_follow_a_redirected_stderr() {
	expect 0 "$VERBENA" run --check -- "$confined" open redirect mistake
	matches "$(<log)" "$finding"
	expect 0 "$VERBENA" run --check -- "$confined" open silence mistake
	matches "$err" "$finding"
}

# QP numbers go round within a fabric, and would start afresh in another.
a_daemon_that_leaves_root_stays_in_the_fabric() {
	local first

	needs_root
	mkdir -m 0700 private
	start_agent
	first=$("$VERBENA" run -- "$confined" open qp)
	VERBENA_DIR=$PWD/private expect 0 "$VERBENA" run -- "$confined" nobody no-spawn open transfer
	chmod 0711 "$VERBENA_DIR"
	expect 9 "$VERBENA" run --error-exitcode 9 -- \
		"$confined" nobody no-spawn open qp cm transfer mistake
	matches "$err" "$finding"
	at_least "$out" $((first + 1))
	expect 0 "$VERBENA" run -- "$confined" open nobody reopen open transfer
}

another_user_needs_the_secret() {
	needs_root
	expect 1 "$VERBENA" run -- sh -c '
		a=$VERBENA_ADMISSION
		VERBENA_ADMISSION=$(echo "$a" | cut -c1-48)0000000000000000$(echo "$a" | cut -c65-)
		exec "$0" nobody open' "$confined"
	contains "$err" "opening an RDMA device"
}

a_small_stack_is_enough() {
	expect 0 "$VERBENA" run "$@" -- "$small_stack"
}

a_small_stack_is_enough_to_start_the_agent() {
	eval "$("$VERBENA" env --check --profile connectx6)"
	expect 0 "$small_stack"
}

a_static_program_gets_one_line_and_still_runs() {
	expect 0 "$VERBENA" run -- "$launcher" ibv_devices
	contains "$out" verbena0
	matches "$err" "^verbena: no adapter for this program: $launcher is statically linked[^
]*$"
}

a_setuid_program_gets_one_line() {
	needs_root
	cp "$(command -v ibv_devices)" program
	chown 65534 program
	chmod u+s program
	[[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "mounted nosuid"
	"$VERBENA" run -- ./program 2>log || true
	matches "$(grep ^verbena log)" "^verbena: no adapter for this program: ./program is setuid[^
]*$"
}

check the_first_process_has_only_its_own_children
check the_first_process_has_only_its_own_children --check
check the_first_process_may_start_the_agent_itself
check a_verdict_in_a_container_reaps_orphans
check a_subreaper_has_only_its_own_children
check a_fabric_on_overlayfs_serves_run_after_run
check nothing_is_spawned
check a_daemon_keeps_the_agent_and_the_reporter
check a_daemon_does_not_hold_up_a_pipe
check reused_descriptors_are_left_alone
check findings_follow_a_redirected_stderr
check a_daemon_that_leaves_root_stays_in_the_fabric
check another_user_needs_the_secret
check a_small_stack_is_enough
check a_small_stack_is_enough --check=pedantic --pcap packets --fault delay=10us
check a_small_stack_is_enough --check --roce "127.$((RANDOM % 250 + 1)).$((RANDOM % 250)).1"
check a_small_stack_is_enough_to_start_the_agent
check a_static_program_gets_one_line_and_still_runs
check a_setuid_program_gets_one_line
finish
