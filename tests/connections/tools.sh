#!/usr/bin/env bash
# verbena cmpost, verbena wait, the listeners in verbena status, and the example.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"

ulimit -n 1024
example=$(realpath "$(dirname "$0")/../../examples/hello-cm.c")

serve() {
	start_server 4096 "$VERBENA" cmpost "$@"
}

of_server() {
	status ".hosts[] | select(.name == \"server\").$1"
}

# pid_on HOST
pid_on() {
	status ".processes[] | select(.host == \"$1\").pid"
}

has_sent() {
	[[ $(bytes_from "$1") -gt 0 ]]
}

connects_by_lid_and_guid() {
	serve -n 1024
	run_client "$VERBENA" cmpost -c -n 1024 -l "$(of_server lid)" -g "$(of_server guid)"
	matches "$(<client)" "^1024 connections in .* s: [0-9]+ connections per second
connection latency in us: p50 .*, p99 .*, max "
	contains "$(<server)" "1024 connections closed cleanly"
}

# echoes CONNECTIONS COUNT SIZE [OPTION...]
echoes() {
	serve -n "$1"
	run_client "$VERBENA" cmpost -c -n "$1" -a "$server_address" --count "$2" --size "$3" "${@:4}"
	contains "$(<server)" "$(($1 * $2)) messages echoed"
	equals "$(bytes_from client) $(bytes_from server)" "$(($1 * $2 * $3)) $(($1 * $2 * $3))"
}

several_clients_share_a_server() {
	serve -n 30
	expect 0 "$VERBENA" cmpost -c -n 10 -a "$server_address"
	run_client "$VERBENA" cmpost -c -n 20 -a "$server_address" --size 10
}

too_many_connections_fail_both_ends() {
	serve -n 5
	expect 1 "$VERBENA" cmpost -c -n 6 -a "$server_address"
	contains "$err" "the server's -n, which is 5"
	wait "$server" && fail "the server succeeded"
	contains "$(<server)" "the server's -n, which is 5"
}

a_wrong_target_is_explained() {
	serve
	expect 1 "$VERBENA" cmpost -c -a 127.1.0.2
	contains "$err" "no host of the fabric has that address"
	expect 1 "$VERBENA" cmpost -c -l "$(of_server lid)" -g 0002:c903:0000:1234
	contains "$err" "no host of the fabric has that GUID"
	expect 1 "$VERBENA" cmpost -c -l 7 -g "$(of_server guid)"
	contains "$err" "has LID $(of_server lid), not 7"
	expect 1 "$VERBENA" cmpost -c -a "$server_address" --service 5
	contains "$err" "no server listens for service 5"
	expect 1 "$VERBENA" cmpost --host server
	contains "$err" "already has a listener"
}

# the_death_of_one_end_fails_the_other VICTIM SURVIVOR
the_death_of_one_end_fails_the_other() {
	local -A jobs

	serve -n 100
	jobs[server]=$server
	on_host client "$VERBENA" cmpost -c -n 100 -a "$server_address" --count 1000000000 &
	jobs[client]=$!
	await has_sent server
	kill -KILL "$(pid_on "$1")"
	wait "${jobs[$2]}" || equals $? 1
	contains "$(<"$2")" "disconnected before all messages had arrived"
}

all_have_arrived() {
	[[ $(status '.listeners[0].waiting') == "$1" ]]
}

a_stopped_server_causes_no_timeout() {
	local client

	serve -n 2000
	kill -STOP "$(pid_on server)"
	on_host client "$VERBENA" cmpost -c -n 2000 -a "$server_address" --cm-timeout 0 &
	client=$!
	await all_have_arrived 2000
	sleep 1.5
	kill -CONT "$(pid_on server)"
	await_pair "$server" "$client"
}

shows_progress_only_on_a_terminal() {
	serve -n 20
	expect 0 "$VERBENA" cmpost -c -n 10 -a "$server_address"
	equals "$err" ""
	expect 0 script -qec "'$VERBENA' cmpost -c -n 10 -a $server_address" /dev/null
	contains "$out" " of 10 connected"
}

# refuses REASON ARGUMENT...
refuses() {
	expect 2 "$VERBENA" "${@:2}"
	contains "$err" "$1"
}

wait_fails_in_time_and_starts_no_agent() {
	expect 1 "$VERBENA" wait --listen 7174 --timeout 0
	contains "$err" "nothing listens on RDMA port 7174"
	equals "$(status .running)" false
}

wait_returns_for_the_right_listener_only() {
	"$VERBENA" wait --listen 7174 &
	local waiter=$!

	start_server 7174 rping -s -a "$server_address"
	wait "$waiter"
	expect 0 "$VERBENA" wait --listen 0x1c06 --host server --timeout 0
	expect 1 "$VERBENA" wait --listen 7174 --host client --timeout 0
	expect 1 "$VERBENA" wait --listen 7175 --timeout 0
}

has_no_listener() {
	[[ $(status '.listeners | length') == 0 ]]
}

status_lists_listeners_while_they_live() {
	start_server 7174 rping -s -a "$server_address"
	equals "$(status '.listeners[] | [.host, .space, .address, .port, .service_id] | join(" ")')" \
		"server tcp $server_address 7174 0x0000000001061c06"
	expect 0 "$VERBENA" status
	matches "$out" "server +$(pid_on server) +tcp +$server_address +7174 +0"
	kill -KILL "$(pid_on server)"
	await has_no_listener
}

the_example_builds_and_runs() {
	# A library that is built with a sanitizer cannot be preloaded into the compiler.
	(eval "$("$VERBENA" env)" &&
		LD_PRELOAD='' cc -Wall -Werror "$example" -o hello -libcm -libverbs -libat)
	contains "$(objdump -T hello)" "(IBCM_1.0)"
	contains "$(objdump -p hello)" libibcm.so.1
	start_server 1234 ./hello
	run_client ./hello "$server_address"
	matches "$(<server)" "^received: hello from LID [0-9]+$"
}

check connects_by_lid_and_guid
check echoes 3000 10 200
check echoes 3 5 3000000
check echoes 10 3 0
check echoes 1000 0 200 --cm-timeout 0
check several_clients_share_a_server
check too_many_connections_fail_both_ends
check a_wrong_target_is_explained
check the_death_of_one_end_fails_the_other server client
check the_death_of_one_end_fails_the_other client server
check a_stopped_server_causes_no_timeout
check shows_progress_only_on_a_terminal
check refuses "range 0-31" cmpost --cm-timeout 40
check refuses "range 1-250000" cmpost -n 0
check refuses "range 1-250000" cmpost -n -1
check refuses "hexadecimal" cmpost -c -g 0x12345678123456789
check refuses "either -l LID -g GUID or -a ADDRESS" cmpost -c -l 2
check refuses "add -c" cmpost -a 127.0.0.1
check refuses "needs --listen" wait
check refuses "a port in the range" wait --listen http
check wait_fails_in_time_and_starts_no_agent
check wait_returns_for_the_right_listener_only
check status_lists_listeners_while_they_live
check the_example_builds_and_runs
finish
