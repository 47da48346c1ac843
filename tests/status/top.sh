#!/usr/bin/env bash
# `verbena top`, into a pipe and on a terminal, and `verbena status` with stock programs.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"

on_terminal=$(realpath "$(dirname "$0")/on-terminal")

serve_on() {
	for host; do
		"$VERBENA" run --host "$host" -- rping -s -p 7000 &
		"$VERBENA" wait --listen 7000 --host "$host"
	done
}

shows_traffic() {
	expect 0 "$VERBENA" top --count 1 --interval 50ms
	grep -Eq '^client +ACTIVE( +[1-9][0-9.]*[kMG]?){4} +0 +0 +0 +0$' .out &&
		grep -Eq "^server +[0-9]+( +[1-9][0-9.]*[kMG]?){4}( +0){4}  $1\$" .out
}

rates_follow_the_traffic() {
	start_agent
	serve_on server
	"$VERBENA" run --host client -- rping -c -a "$(status '.hosts[0].address')" -p 7000 &
	await shows_traffic rping
	kill $!
	await idles
}

idles() {
	"$VERBENA" top -n 1 -d 0.01 | grep -Eq '^client +ACTIVE( +0){4} '
}

errors_stay_after_their_process() {
	start_agent
	"$VERBENA" run -- "$(dirname "$VERBENA")/examples/bugs/stale_key" || true
	expect 0 "$VERBENA" top -n 3 -d 0.01
	equals "$(grep -Ec '^default +ACTIVE( +0){7} +1$' .out)" 3
	equals "$(tr -d '\n -~' <.out)" ""
}

a_pipe_gets_plain_text_until_it_closes() {
	equals "$("$VERBENA" top -d 0.01 | head -n 1 || true)" "Fabric '$VERBENA_FABRIC' is not running."
	[[ ! -e $VERBENA_DIR/$VERBENA_FABRIC ]]
}

# restores_the_terminal_after ENDING STATUS
restores_the_terminal_after() {
	start_agent
	serve_on a b c d e
	ulimit -c 0
	# shellcheck disable=SC2016 # The shell keeps it from leading a process group.
	expect 0 sh -c '"$@"; exit $?' - "$on_terminal" "$(printf %b "$1")" "$VERBENA" top
	contains "$out" "has 5 hosts and 5 processes"
	contains "$out" "status $2 restored True"
	equals "$(wc -l <.out)" 12
}

refuses_a_bad_interval() {
	for interval in '' 0 -1 nan 1e9 1m 0,5; do
		expect 2 "$VERBENA" top --interval "$interval"
		contains "$err" "takes seconds from"
	done
}

status_shows_one_host_or_process() {
	start_agent
	serve_on one two
	expect 0 "$VERBENA" status --host two
	matches "$out" "two +$! +rping.*two +$! +tcp"
	[[ $out != *one* ]]
	expect 0 "$VERBENA" status --json --pid $!
	equals "$(jq -c '[.processes[].host, .listeners[].host, .hosts[].state]' .out)" \
		'["two","two","ACTIVE","ACTIVE"]'
}

# has_problems IDS: those of the client.
has_problems() {
	[[ $(status '[.problems[] | select(.host == "client").id] | join(" ")') == "$1" ]]
}

status_names_a_broken_way() {
	local port

	port=$(free_port)
	start_agent
	"$VERBENA" run --host server -- ibv_uc_pingpong -e -n 2000000000 -p "$port" &
	await listens_or_died $! "$port"
	"$VERBENA" run --host client -- ibv_uc_pingpong -e -n 2000000000 -p "$port" 127.0.0.1 &
	await shows_traffic ibv_uc_pingpong
	"$VERBENA" fault partition client server
	await has_problems peer-unreachable
	contains "$("$VERBENA" status)" "has partitioned the two hosts"
	"$VERBENA" fault link down client
	await has_problems port-down
	matches "$("$VERBENA" status)" "DOWN.*its port is DOWN.*the peer's link down"
	equals "$("$VERBENA" run --host client -- \
		cat /sys/class/infiniband/verbena0/ports/1/counters/link_downed)" 1
}

a_small_file_size_limit_only_hides_the_qps() {
	start_agent
	ulimit -f 16384
	expect 0 "$VERBENA" demo
	serve_on a
	equals "$(status '[.processes[].command, .problems[]] | tojson')" '["rping"]'
}

check rates_follow_the_traffic
check errors_stay_after_their_process
check a_pipe_gets_plain_text_until_it_closes
check restores_the_terminal_after q 0
check restores_the_terminal_after '\003' -2
check restores_the_terminal_after SIGTERM -15
check restores_the_terminal_after SIGSEGV -11
check refuses_a_bad_interval
check status_shows_one_host_or_process
check status_names_a_broken_way
check a_small_file_size_limit_only_hides_the_qps
finish
