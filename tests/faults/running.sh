#!/usr/bin/env bash
# `verbena fault`: its command line, and what stock programs make of it.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"

port=/sys/class/infiniband/verbena0/ports/1

fault() {
	expect 0 "$VERBENA" fault "$@"
	equals "$err" ""
}

# in_force TEXT
in_force() {
	fault
	equals "$out" "$1"
}

make_hosts() {
	start_agent
	for host; do
		"$VERBENA" run --host "$host" -- ibv_devinfo >/dev/null
	done
}

has_sent() {
	(($(bytes_from "$1") > 0))
}

# ends_with STATUS PID
ends_with() {
	local status=0

	wait "$2" || status=$?
	equals "$status" "$1"
}

a_program_starts_on_a_link_that_is_down() {
	fault link down
	expect 0 "$VERBENA" run -- ibv_devinfo
	contains "$out" "PORT_DOWN"
	expect 0 "$VERBENA" run -- cat $port/state $port/phys_state
	equals "$out" $'1: DOWN\n2: Polling'
	fault link up
	expect 0 "$VERBENA" run -- cat $port/state $port/phys_state
	equals "$out" $'4: ACTIVE\n5: LinkUp'
}

every_profiles_files_follow() {
	make_hosts default
	expect 0 "$VERBENA" run --profile mthca -- cat /sys/class/infiniband/mthca0/ports/1/state
	fault link down
	expect 0 "$VERBENA" run --profile mthca -- cat /sys/class/infiniband/mthca0/ports/1/state
	equals "$out" "1: DOWN"
}

# The other fabric is the clock: its agent was idle no sooner, and has left.
the_agent_stays_while_a_fault_is_in_force() {
	fault link down
	fault --fabric "$VERBENA_FABRIC-clock" link up
	await test ! -e "$VERBENA_DIR/$VERBENA_FABRIC-clock"
	in_force "link down default"
	fault clear
	await test ! -e "$VERBENA_DIR/$VERBENA_FABRIC"
}

lists_what_is_in_force() {
	in_force ""
	equals "$(status .running)" false
	make_hosts a b c d
	fault partition a,b c d
	fault link down a b
	fault power off d
	in_force "link down a
partition a c,d
link down b
partition b c,d
partition c d
power off d"
	fault heal a,b c
	fault heal d
	fault link up a,b
	fault partition b
	fault list --json
	equals "$(jq -c . <<<"$out")" \
		'{"links_down":[],"powered_off":["d"],"partitions":[["a","b"],["b","c"],["b","d"],["b",null]],"packets":{},"addresses":[]}'
	fault clear
	in_force ""
}

chooses_the_host_as_run_does() {
	make_hosts only
	fault link down
	in_force "link down only"
	fault link down --host other
	fault power off --profile e810
	in_force $'link down only\nlink down other\npower off ethernet'
	expect 1 "$VERBENA" fault link up
	contains "$err" "no host 'default'; it has only, other, ethernet"
}

# refuses STATUS REASON ARGUMENT...: with one line, and changes nothing.
refuses() {
	make_hosts a b
	expect "$1" "$VERBENA" fault "${@:3}"
	contains "$err" "$2"
	equals "$(wc -l <.err)" 1
	in_force ""
}

needs_a_running_fabric_for_names() {
	expect 1 "$VERBENA" fault link down a
	contains "$err" "no host 'a'; no program is running"
	expect 1 "$VERBENA" fault qp error 1024
	contains "$err" "no program is running"
	fault clear
	equals "$(status .running)" false
}

asyncwatch_prints_the_events() {
	on_host watcher stdbuf -oL ibv_asyncwatch &
	await grep -qs "async event FD" watcher
	fault link down
	fault link up
	fault device fatal
	ends_with 1 $!
	equals "$(grep -o 'IBV_EVENT_[A-Z_]*' watcher | xargs)" \
		"IBV_EVENT_PORT_ERR IBV_EVENT_PORT_ACTIVE IBV_EVENT_DEVICE_FATAL"
}

# Sets $server and $client, which then stream until something breaks. OPTION... go to both.
start_stream() {
	local port

	port=$(free_port)
	start_agent
	on_host server ib_write_bw -F -D 600 -p "$port" "$@" &
	server=$!
	await listens_or_died "$server" "$port"
	on_host client ib_write_bw -F -D 600 -p "$port" "$@" 127.0.0.1 &
	client=$!
	await has_sent client
}

perftest_runs_out_of_retries() {
	start_stream -u 10
	fault "$@"
	ends_with 1 "$client"
	contains "$(<client)" "Failed status 12"
}

# checker_blames CAUSE
checker_blames() {
	equals "$(jq -r 'select(.type == "finding" and .call == "ibv_post_send") |
		"\(.severity) \(.rule) \(.message)"' findings)" "warning path-down \`verbena fault\` $1"
}

# the_checker_names_the_fault CAUSE FAULT...
the_checker_names_the_fault() {
	export VERBENA_CHECK=on VERBENA_REPORT=$PWD/findings
	perftest_runs_out_of_retries "${@:2}"
	checker_blames "$1"
}

the_checker_remembers_a_power_cut() {
	export VERBENA_CHECK=on VERBENA_REPORT=$PWD/findings
	start_stream -u 14
	fault power off server
	fault power on server
	ends_with 1 "$client"
	checker_blames "has cut the power of the peer's host"
}

# count HOST COUNTER
count() {
	status ".hosts[] | select(.name == \"$1\").counters.$2"
}

# exceeds HOST COUNTER VALUE
exceeds() {
	(($(count "$1" "$2") > $3))
}

# rping ends at the first wrong byte.
packet_faults_come_and_go_under_traffic() {
	local drops

	start_server 7174 rping -s -p 7174 -S 20000 -V
	on_host client rping -c -a "$server_address" -p 7174 -S 20000 -V &
	await has_sent client
	for faults in drop=1% duplicate=5%,reorder=5%,drop=1%; do
		drops=$(count client injected_drops)
		fault set client "$faults" --seed 1
		await exceeds client injected_drops $((drops + 2))
		fault clear
		drops=$(count client injected_drops)
		await exceeds client bytes_sent $(($(count client bytes_sent) + 5000000))
		equals "$(count client injected_drops)" "$drops"
	done
	equals "$(count server injected_drops)" 0
	kill -0 "$server" $!
}

a_later_program_has_them_beside_its_own() {
	start_server 7174 rping -s -p 7174 -C 5
	fault set --host client duplicate=100% --seed 1
	VERBENA_FAULT=delay=1us run_client rping -c -a "$server_address" -p 7174 -C 5 -V
	at_least "$(count client injected_duplicates)" 10
	at_least "$(count client injected_delays)" 10
}

lists_packet_faults() {
	make_hosts a b c
	expect 0 "$VERBENA" fault set a b drop=0.25%, rate=10Gbit
	contains "$err" "use --seed"
	fault set b,c delay=1.5ms
	in_force $'set a drop=0.25%,rate=10000Mbit\nset b delay=1500us\nset c delay=1500us'
	fault clear a
	fault set b none
	fault --json
	equals "$(jq -c .packets .out)" '{"c":"delay=1500us"}'
}

a_host_comes_back_after_a_power_cut() {
	start_server 7174 rping -s -p 7174 -C 10
	fault power off server
	ends_with 137 "$server"
	expect 255 "$VERBENA" run --host client -- rping -c -a "$server_address" -p 7174
	contains "$err" RDMA_CM_EVENT_ADDR_ERROR
	expect 1 "$VERBENA" run --host server -- ibv_devinfo
	contains "$err" "host 'server' has no power until \`verbena fault power on server\`"

	fault power on server
	on_host server rping -s -p 7174 -C 10 &
	server=$!
	await rdma_listens_or_died "$server" 7174
	run_client rping -c -a "$server_address" -p 7174 -C 10 -V
}

rping_hears_of_a_fatal_device() {
	start_server 7174 rping -s -p 7174
	on_host client rping -c -a "$server_address" -p 7174 &
	await has_sent client
	fault device fatal client
	await grep -q "device removal" client
}

check a_program_starts_on_a_link_that_is_down
check every_profiles_files_follow
check the_agent_stays_while_a_fault_is_in_force
check lists_what_is_in_force
check chooses_the_host_as_run_does
check refuses 2 "'link' is no fault; start with one of list, link down, link up" link
check refuses 2 "'link sideways' is no fault" link sideways a
check refuses 1 "no host 'c'; it has a, b" link down a c
check refuses 2 "partition needs hosts" partition
check refuses 2 "host 'a' is on two sides" partition a,b a
check refuses 2 "write a group as a,b, with no space" partition a, b
check refuses 2 "needs a QP number" qp error
check refuses 2 "'0x1000000' is no QP number" qp error 0x1000000
check refuses 1 "there is no QP 1 (0x1)" qp error 1
check refuses 1 "no host 'c'" clear c
check refuses 2 "set needs faults" set
check refuses 2 "a percentage from 0% to 100%" set a drop=1
check refuses 2 "takes drop=, reorder=" set a
check refuses 2 "give the rest to \`verbena run --fault\`" set a drop=1%,ibv_reg_mr=ENOMEM
check refuses 1 "no host 'c'" set c delay=1us
check refuses 2 "takes ADDR_CHANGE, DEVICE_REMOVAL or UNREACHABLE" event REJECTED a
check needs_a_running_fabric_for_names
check asyncwatch_prints_the_events
check perftest_runs_out_of_retries link down server
check perftest_runs_out_of_retries device fatal server
check the_checker_names_the_fault "has partitioned the two hosts" partition server client
check the_checker_names_the_fault "has cut the power of the peer's host" power off server
check the_checker_remembers_a_power_cut
check packet_faults_come_and_go_under_traffic
check a_later_program_has_them_beside_its_own
check lists_packet_faults
check a_host_comes_back_after_a_power_cut
check rping_hears_of_a_fatal_device
finish
