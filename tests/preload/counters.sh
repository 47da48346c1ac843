#!/usr/bin/env bash
# The port's counters in sysfs, against what a cable would have carried.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"

port=/sys/class/infiniband/verbena0/ports/1

# counter HOST FILE
counter() {
	"$VERBENA" run --host "$1" -- cat "$port/$2"
}

# carried FROM TO PACKETS BYTES
carried() {
	equals "$(counter "$1" counters/port_xmit_packets) $(counter "$2" counters/port_rcv_packets)" \
		"$3 $3"
	equals "$(counter "$1" counters/port_xmit_data) $(counter "$2" counters/port_rcv_data)" \
		"$(($4 / 4)) $(($4 / 4))"
}

# A message of 10,001 bytes is ten packets, each with an LRH, a BTH and an ICRC, and then an ACK.
messages_count_as_the_packets_of_their_mtu() {
	local headers=$((8 + $1 + 12 + 4))

	run_pair ibv_rc_pingpong -s 10001 -m 1024 -n 20 "${@:2}"
	carried client server $((20 * 11)) $((20 * (10004 + 11 * headers + 4)))
	carried server client $((20 * 11)) $((20 * (10004 + 11 * headers + 4)))
	equals "$(counter client counters/unicast_xmit_packets)" $((20 * 11))
	equals "$(counter client counters/multicast_xmit_packets)" 0
}

ethernet_counts_its_own_headers() {
	export VERBENA_PROFILE=e810
	port=/sys/class/infiniband/irdma0/ports/1
	run_pair ibv_ud_pingpong -s 100 -n 20 -g 1
	carried client server 20 $((20 * (14 + 20 + 8 + 12 + 8 + 100 + 4)))
}

# Whether a READ takes a ring or is copied directly makes no difference.
direct_copies_count_at_both_ends() {
	run_pair ib_read_lat -s 8192 -m 2048 -n 50 -F
	carried client server 50 $((50 * (24 + 16)))
	carried server client $((50 * 4)) $((50 * (8192 + 4 * 24 + 2 * 4)))
}

has_unicasts() {
	[[ $(counter "$1" counters/unicast_rcv_packets) == "$2" ]]
}

a_multicast_counts_once_at_each_port() {
	local receivers=()

	start_agent
	for i in 1 2; do
		"$VERBENA" run --host b -- stdbuf -oL mckey -m 239.1.1.1 -b 127.0.0.1 -C 5 >"b$i" &
		receivers+=($!)
		await grep -qs joined "b$i"
	done
	expect 0 "$VERBENA" run --host a -- mckey -m 239.1.1.1 -b 127.0.0.1 -C 5 -s
	wait "${receivers[@]}"
	equals "$(counter a counters/multicast_xmit_packets)" 5
	equals "$(counter b counters/multicast_rcv_packets)" 5
	# The rest are the administrator's answers to the join and the leave.
	await has_unicasts b 2
	equals "$(counter b counters/port_rcv_packets)" 7
}

every_way_of_reading_gives_the_value() {
	run_pair ibv_ud_pingpong -n 7 -s 8
	export VERBENA_HOST=client
	expect 0 "$VERBENA" run -- sh -c 'cd "$0" && cat port_rcv_packets - <port_xmit_packets' \
		$port/counters
	equals "$out" $'7\n7'
	expect 0 "$VERBENA" run -- grep -r '' $port/counters $port/hw_counters
	contains "$out" "/port_xmit_packets:7"
	equals "$(grep -c ':[0-9][0-9]*$' .out)" 32
	expect 0 "$VERBENA" run -- sh -c 'cd "$0" && awk 1 counters/port_rcv_packets' $port
	equals "$out" 7
	echo mine >port_xmit_data
	expect 0 "$VERBENA" run -- sed -n p port_xmit_data
	equals "$out" mine
}

an_open_file_is_fresh_from_its_start() {
	local reader

	mkfifo go
	start_agent
	"$VERBENA" run --host client -- python3 -uc '
import os, sys
a, b = (os.open(sys.argv[1], os.O_RDONLY) for _ in "ab")
print(int(os.read(a, 99)), int(os.pread(b, 99, 0)))
open("go").read()
os.lseek(a, 0, os.SEEK_SET)
print(int(os.read(a, 99)), int(os.pread(b, 99, 0)))' $port/counters/port_xmit_packets >values &
	reader=$!
	await test -s values
	start_agent() { :; }
	run_pair ibv_ud_pingpong -n 12 -s 8
	: >go
	wait $reader
	equals "$(<values)" $'0 0\n12 12'
}

check messages_count_as_the_packets_of_their_mtu 0
check messages_count_as_the_packets_of_their_mtu 40 -g 0
check ethernet_counts_its_own_headers
check direct_copies_count_at_both_ends
check a_multicast_counts_once_at_each_port
check every_way_of_reading_gives_the_value
check an_open_file_is_fresh_from_its_start
finish
