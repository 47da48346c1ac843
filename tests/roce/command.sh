#!/usr/bin/env bash
# What --roce accepts, what it says when it cannot work, and when its port is open.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

# A loopback address of this case's own.
choose_address() {
	address=127.$((BASHPID >> 14 & 255)).$((BASHPID >> 6 & 255)).$((BASHPID << 2 & 255 | 1))
}

port_is_open() {
	[[ $(ss -Huan "src $address:4791") ]]
}

port_is_closed() {
	! port_is_open
}

hold_port() {
	"$VERBENA" run --roce "$address" -- ibv_asyncwatch &
	await has_a_watcher
}

has_a_watcher() {
	[[ $(status '.processes[].command') == *ibv_asyncwatch* ]] && port_is_open
}

refuses() {
	expect 2 "$VERBENA" run "${@:2}" -- true
	contains "$err" "$1"
}

a_taken_port_is_named() {
	choose_address
	hold_port
	expect 125 "$VERBENA" run --fabric other --roce "$address" -- true
	contains "$err" "cannot use $address for RoCE: UDP port 4791 is taken"
}

the_port_is_open_only_while_it_is_used() {
	choose_address
	start_agent
	expect 0 "$VERBENA" run -- ibv_devinfo
	[[ $(ss -Huanp) != *"pid=$agent,"* ]] || fail "the agent has a UDP socket"
	hold_port
	kill $!
	await port_is_closed
	expect 0 "$VERBENA" run --fabric other --roce "$address" -- true
}

the_port_is_ethernet() {
	local port=/sys/class/infiniband/verbena0/ports/1

	choose_address
	expect 0 "$VERBENA" run --roce "$address" -- ibv_devinfo -v
	matches "$out" "port_lid:\s+0\s.*link_layer:\s+Ethernet.*GID\[  0\]:\s+fe80::[^ ]*, RoCE v2"
	contains "$out" "::ffff:$address, RoCE v2"
	[[ $out != *XRC* ]] || fail "it advertises XRC"
	expect 0 "$VERBENA" run --roce "$address" -- \
		cat $port/link_layer $port/lid $port/gid_attrs/{types,ndevs}/1 $port/gids/1
	# shellcheck disable=SC2086 # Four numbers.
	equals "$out" "$(printf 'Ethernet\n0x0\nRoCE v2\nlo\n0000:0000:0000:0000:0000:ffff:%02x%02x:%02x%02x' ${address//./ })"
}

host_one_is_in_use() {
	[[ $(status '.processes[0].host') == one ]]
}

a_host_in_use_keeps_its_kind_of_port() {
	choose_address
	start_agent
	"$VERBENA" run --host "one=$address" -- ibv_asyncwatch >/dev/null &
	await host_one_is_in_use
	expect 125 "$VERBENA" run --host one --roce "$address" -- true
	contains "$err" "host 'one' already has another kind of port"
}

bad_packets_are_counted() {
	choose_address
	hold_port
	printf 'short' >"/dev/udp/$address/4791"
	printf '%0280d' 0 >"/dev/udp/$address/4791"
	printf '%01001d' 0 >"/dev/udp/$address/4791"
	await drops_are 3
}

drops_are() {
	[[ $(status .counters.receive_drops) == "$1" ]]
}

check refuses "takes a local unicast IP address" --roce nonsense
check refuses "takes a local unicast IP address" --roce 0.0.0.0
check refuses "takes a local unicast IP address" --roce 224.0.0.1
check refuses "cannot use 203.0.113.9 for RoCE: it is not a local address" --roce 203.0.113.9
check refuses "but --roce gives it 127.0.0.3" --host a=127.0.0.2 --roce 127.0.0.3
check a_taken_port_is_named
check the_port_is_open_only_while_it_is_used
check the_port_is_ethernet
check a_host_in_use_keeps_its_kind_of_port
check bad_packets_are_counted
finish
