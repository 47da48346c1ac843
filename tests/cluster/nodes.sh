#!/usr/bin/env bash
# `verbena cluster` itself: its nodes, its command and its end.
# shellcheck disable=SC2016,SC2029 # Another shell expands these.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# How many different things COMMAND prints on three nodes.
variety() {
	for node in node1 node2 node3; do
		ssh "$node" "$@" | md5sum
	done | sort -u | wc -l
}

each_node_has_its_own() {
	equals "$(hostname) $(ssh node3 'hostname; cat /etc/hostname' | xargs)" "node1 node3 node3"
	equals "$(ssh node2 hostname -i)" 10.0.0.2
	matches "$(ssh node2 ip -brief address show eth0)" ' 10\.0\.0\.2/24 *$'
	equals "$(ssh node2 cat /sys/class/net/eth0/address)" 02:00:0a:00:00:02
	equals "$(variety cat /proc/sys/kernel/random/boot_id)" 3
	equals "$(variety readlink /proc/self/ns/ipc)" 3
	equals "$(variety ibv_devices)" 3
	touch /dev/shm/mine
	equals "$(ls -A /dev/shm)/$(ssh node2 ls -A /dev/shm)" mine/
	equals "$(status '[.hosts[] | .name, .address] | join(" ")')" \
		"node1 10.0.0.1 node2 10.0.0.2 node3 10.0.0.3"
}

the_user_and_the_files_stay() {
	local look='id -u; id -g; pwd -P; ulimit -n; umask; grep CapEff /proc/self/status; cat mine'
	local outside

	"${as_user[@]}" sh -c 'umask 077; echo secret >mine'
	outside=$("${as_user[@]}" sh -c "$look")
	cluster 0 -- sh -c "$look"
	equals "$out" "$outside"
	cluster 0 -- ssh node2 "$look; touch made"
	equals "$out" "$outside"
	equals "$(stat -c %u made)" "$(stat -c %u mine)"
}

root_keeps_its_power_over_files() {
	((EUID == 0)) || skip "not root"
	"${as_user[@]}" sh -c 'umask 077; echo secret >theirs'
	expect 0 verbena cluster -- ssh node2 'id -u; stat -c %u theirs; cat theirs'
	equals "$out" $'0\n65534\nsecret'
}

works_from_shared_memory() {
	directory=$("${as_user[@]}" mktemp -d /dev/shm/verbena.XXXXXX)
	trap 'rm -rf "$directory"' EXIT
	cd "$directory"
	VERBENA_DIR=$directory/fabrics cluster 0 -- ssh node2 "ibv_devinfo >$directory/info"
	contains "$(<info)" PORT_ACTIVE
}

the_command_has_its_status_and_streams() {
	cluster 42 -- sh -c 'cat; echo to 2 >&2; echo to 3 >&3; exit 42' <<<"to 1" 3>third
	equals "$out, $err, $(<third)" "to 1, to 2, to 3"
	cluster 127 -- ./no-such-program
	cluster 143 -- sh -c 'kill $$'
	cluster 3 --nodes 1 <<<'hostname; exit 3'
	equals "$out" node1
}

a_shell_has_the_terminal_and_gives_it_back() {
	printf '%s\n' 'echo "on $(hostname), $-"; exit 5' >typed
	SHELL=/bin/sh expect 0 "${as_user[@]}" script -qec \
		'verbena cluster; echo "status $?"; ps -o stat= -p $$' /dev/null <typed
	matches "$out" 'on node1, [a-z]*i.*status 5.*\+'
	[[ $out != *"process group"* ]]
}

# start_job COMMAND: in a session of its own, with a daemon on another node. Sets $job.
start_job() {
	"${as_user[@]}" setsid verbena cluster --nodes 3 -- bash -ec \
		"ssh node2 'setsid rping -s >/dev/null 2>&1 &'; verbena wait --listen 7174
		verbena fault power off node3; $1" &
	job=$!
	await test -e ready
}

# Each process of a case has its VERBENA_DIR.
is_all_gone() {
	local name

	while read -r name; do
		[[ $(cat "${name%/*}/comm" 2>/dev/null) != @(rping|sleep|verbena*) ]] || return 1
	done < <(grep -lszxF "VERBENA_DIR=$VERBENA_DIR" /proc/[0-9]*/environ)
	[[ ! $(ls -A "$VERBENA_DIR") ]]
}

ends_what_still_runs() {
	start_job 'ssh -f node2 "trap \"touch asked\" TERM; touch ready; while :; do sleep 9 & wait; done"
		until [[ -e ready ]]; do sleep 0.01; done'
	wait "$job"
	is_all_gone
	test -e asked
}

passes_signals_on() {
	local status=0

	start_job 'trap "exit 9" USR1; touch ready; sleep 600 & wait'
	kill -USR1 "$job"
	wait "$job" || status=$?
	equals "$status" 9
}

# leaves_nothing_when_killed PREFIX: "-" strikes the process group.
leaves_nothing_when_killed() {
	start_job 'touch ready; sleep 600'
	kill -KILL -- "$1$job"
	await is_all_gone
}

two_clusters_never_meet() {
	start_job 'touch ready; sleep 600'
	cluster 0 -- sh -c 'echo $VERBENA_FABRIC; verbena status --json | jq ".hosts | length"'
	equals "$out" $'cluster-2\n2'
	expect 0 "${as_user[@]}" verbena fault --fabric cluster
	equals "$out" "power off node3"
	cluster 125 --fabric cluster -- true
	contains "$err" "already has a cluster"
}

sixty_four_nodes_reach_each_other() {
	ssh node64 'rping -s -P' &
	verbena wait --listen 7174
	for node in node{1..64}; do
		ssh -n "$node" "hostname; for n in {1..64}; do : </dev/tcp/node\$n/9; done 2>&1 |
			grep -c 'connect: Connection refused'" | xargs
	done >answers
	equals "$(<answers)" "$(printf 'node%d 64\n' {1..64})"
	ssh node33 rping -c -a node64 -C 3 -V
}

says_how_to_allow_namespaces() {
	expect 125 "${as_user[@]}" unshare --map-root-user sh -c \
		'echo 0 >/proc/sys/user/max_user_namespaces && exec verbena cluster -- true'
	matches "$err" '^verbena: a cluster needs user namespaces.*sysctl user.max_user_namespaces'
	equals "$(wc -l <.err)" 1
	await is_all_gone
}

refuses_bad_options() {
	for count in 0 251 four; do
		cluster 2 --nodes "$count" -- true
		contains "$err" "from 1 to 250"
	done
	cluster 2 --host a -- true
}

check inside "--nodes 3" each_node_has_its_own
check as_it_is the_user_and_the_files_stay
check as_it_is root_keeps_its_power_over_files
check as_it_is works_from_shared_memory
check as_it_is the_command_has_its_status_and_streams
check as_it_is a_shell_has_the_terminal_and_gives_it_back
check as_it_is ends_what_still_runs
check as_it_is passes_signals_on
check as_it_is leaves_nothing_when_killed ""
check as_it_is leaves_nothing_when_killed -
check as_it_is two_clusters_never_meet
check inside "--nodes 64" sixty_four_nodes_reach_each_other
check as_it_is says_how_to_allow_namespaces
check as_it_is refuses_bad_options
finish
