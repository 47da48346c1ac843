#!/usr/bin/env bash
# `verbena agent`, `down`, `status` and `demo`.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"

is_gone() {
	[[ ! -e $VERBENA_DIR/$VERBENA_FABRIC ]]
}

has_processes() {
	[[ $(status '.processes | length') == "$1" ]]
}

# start_waiter NAME: a process of that name, on the host "a", with the device open. Sets $waiter.
start_waiter() {
	ln -s "$(command -v ibv_asyncwatch)" "$1"
	"$VERBENA" run --host a -- "./$1" >/dev/null &
	waiter=$!
	await has_processes 1
}

# port_of --host HOST [OPTION...]: its link layer, as verbs and as sysfs have it, its state and its address.
port_of() {
	local layer state

	expect 0 "$VERBENA" run "$@" -- ibv_devinfo
	layer=$(awk '$1 == "link_layer:" { print $2 }' <<<"$out")
	state=$(awk '$1 == "state:" { print $2 }' <<<"$out")
	expect 0 "$VERBENA" run "$@" -- cat /sys/class/infiniband/verbena0/ports/1/link_layer
	equals "$out" "$layer"
	echo "$layer $state $(status ".hosts[] | select(.name == \"${2%=*}\") | .address")"
}

an_idle_host_holds_neither_link_layer_nor_address() {
	local own udp=127.$((RANDOM % 200 + 20)).$((RANDOM % 250)).9

	start_agent
	own=$(port_of --host a)
	equals "$(port_of --host a --roce "$udp")" "Ethernet PORT_ACTIVE $udp"
	equals "$(port_of --host b --roce "$udp")" "Ethernet PORT_ACTIVE $udp"
	equals "$(port_of --host a=127.1.0.1)" "InfiniBand PORT_ACTIVE 127.1.0.1"
	equals "$(port_of --host b=127.1.0.1)" "InfiniBand PORT_ACTIVE 127.1.0.1"
	equals "$(port_of --host a)" "$own"
	expect 0 "$VERBENA" run --host b -- ibtracert "$(status '.hosts[1].lid')" "$(status '.hosts[0].lid')"
}

a_host_in_use_holds_both() {
	start_waiter waiter
	"$VERBENA" run --host "b=$(status '.hosts[0].address')" -- ibv_devinfo 2>refusals && false
	"$VERBENA" run --host a=127.1.0.1 -- ibv_devinfo 2>>refusals && false
	"$VERBENA" run --host a --roce 127.0.0.2 -- ibv_devinfo 2>>refusals && false
	contains "$(<refusals)" "host 'a' already has the address given for 'b'"
	contains "$(<refusals)" "host 'a' already has another address"
}

agent_leaves_cleanly_on() {
	start_agent
	equals "$(status .agent_pid)" "$agent"
	kill "-$1" "$agent"
	wait "$agent"
	is_gone
}

a_fabric_has_one_agent() {
	start_agent
	expect 1 "$VERBENA" agent
	contains "$err" "already has an agent"
	equals "$(status .agent_pid)" "$agent"
}

an_agent_that_started_itself_leaves_nothing() {
	expect 0 "$VERBENA" run -- ibstat
	await is_gone
}

down_stops_only_its_fabric() {
	VERBENA_FABRIC=bystander start_agent
	start_agent
	expect 0 "$VERBENA" down
	is_gone
	wait "$agent"
	equals "$(VERBENA_FABRIC=bystander status .running)" true
}

down_without_an_agent_succeeds() {
	expect 0 "$VERBENA" down
	equals "$out$err" ""
	is_gone
}

down_clears_up_after_a_killed_agent() {
	start_agent
	kill -KILL "$agent"
	wait "$agent" || true
	expect 0 "$VERBENA" down
	is_gone
}

down_ends_no_program() {
	start_waiter waiter
	expect 0 "$VERBENA" down
	contains "$err" "1 of its processes"
	kill -0 "$waiter"
}

status_starts_no_agent() {
	expect 0 "$VERBENA" status
	contains "$out" "is not running"
	equals "$(status '[.version, .running, .hosts, .processes, .counters.bytes_sent] | tojson')" \
		"[1,false,[],[],0]"
	is_gone
}

status_shows_hosts() {
	start_agent
	expect 0 "$VERBENA" run -- ibstat
	expect 0 "$VERBENA" run --host six=fd00::6 -- ibstat
	expect 0 "$VERBENA" run --host four=127.1.2.3 -- ibstat
	equals "$(status '[.hosts[] | .name + "=" + .address] | join(" ")')" \
		"default=127.0.0.1 six=fd00::6 four=127.1.2.3"
	contains "$out" "Base lid: $(status '.hosts[2].lid')"
	contains "$out" "Port GUID: $(status '.hosts[2].guid')"
	expect 0 "$VERBENA" status
	matches "$out" "four +$(status '.hosts[2] | "\(.lid) +\(.guid)"') +127.1.2.3"
}

status_shows_processes_while_they_live() {
	start_agent
	start_waiter waiter
	equals "$(status '.processes[0] | "\(.pid) \(.command) \(.host)"')" "$waiter waiter a"
	expect 0 "$VERBENA" status
	matches "$out" "a +$waiter +waiter"
	kill -KILL "$waiter"
	await has_processes 0
}

status_keeps_an_odd_name_as_text() {
	start_waiter $'a"b\\c\e[2J\xff'
	equals "$(status '.processes[0].command')" "a?b?c?[2J?"
	expect 0 "$VERBENA" status
	contains "$out" "a?b?c?[2J?"
}

# demo [OPTION...]
demo() {
	local blocks

	start_agent
	expect 0 "$VERBENA" demo "$@"
	matches "$out" "SEND.* us one way.*WRITE.* GB/s.*READ.* GB/s.*Fetch.*Every byte was checked"
	matches "$out" "error \[mr-stale-rkey\].*deregistered at +write_too_late main.c:[0-9]+, in the peer"
	equals "$err" ""
	blocks=$(awk '/ x 1 MiB/ { sum += $3 } END { print sum }' .out)
	at_least $(($(bytes_from demo-client) + $(bytes_from demo-server))) $((blocks << 20))
	has_processes 0
}

demo_makes_no_direct_copy_when_told_so() {
	demo --direct-copy off
	equals "$(status .counters.direct_copies)" 0
}

check agent_leaves_cleanly_on TERM
check agent_leaves_cleanly_on HUP
check a_fabric_has_one_agent
check an_agent_that_started_itself_leaves_nothing
check down_stops_only_its_fabric
check down_without_an_agent_succeeds
check down_clears_up_after_a_killed_agent
check down_ends_no_program
check status_starts_no_agent
check status_shows_hosts
check an_idle_host_holds_neither_link_layer_nor_address
check a_host_in_use_holds_both
check status_shows_processes_while_they_live
check status_keeps_an_odd_name_as_text
check demo
check demo_makes_no_direct_copy_when_told_so
finish
