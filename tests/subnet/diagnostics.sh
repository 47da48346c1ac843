#!/usr/bin/env bash
# The programs of the package infiniband-diags, under each subnet manager.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

switch_guid=0273770000000001

shows_the_port() {
	at b ibstat verbena0 1
	matches "$out" "State: Active.*LinkUp.*Rate: 100.*Base lid: $b.*SM lid: $manager.*0x$(guid_of b)"
	at b ibstatus
	matches "$out" "base lid:\s+$(printf 0x%x "$b").*sm lid:\s+$(printf 0x%x "$manager").*4: ACTIVE"
	at b ibv_devinfo
	matches "$out" "sm_lid:\s+$manager\s+port_lid:\s+$b"
}

discovers_the_nodes() {
	local host port=0

	for host in a b c; do
		port=$((port + 1))
		at a ibnetdiscover
		matches "$out" "\[$port\]\s+\"H-$(guid_of $host)\"[^#]*# \"$host verbena0\" lid ${!host} 4xEDR"
		at a iblinkinfo
		matches "$out" " 1 +$port\[  \] ==\( 4X +25.78125 Gbps Active/  LinkUp\)==> +${!host} "
		at a ibhosts
		contains "$out" "0x$(guid_of $host) ports 1 \"$host verbena0\""
	done
	equals "$(lines .)" 3
	at a iblinkinfo
	equals "$(lines 'Down/ Polling')" 33
	at a ibswitches
	equals "$out" "Switch	: 0x$switch_guid ports 36 \"leaf1\" enhanced port 0 lid 1 lmc 0"
}

shows_the_routes() {
	at a ibroute 1
	contains "$out" "$(printf 0x%04x "$b") 002 : (Channel Adapter portguid 0x$(guid_of b): 'b verbena0')"
	contains "$out" "4 valid lids dumped"
	at b ibtracert "$a" "$c"
	matches "$out" "^From ca .*\"a verbena0\"
\[1\] -> switch port \{0x$switch_guid\}\[1\] lid 1-1 \"leaf1\"
\[3\] -> ca port \{0x$(guid_of c)\}\[1\] lid $c-$c \"c verbena0\"
To ca "
}

queries_the_agents() {
	at a sminfo
	matches "$out" "sm lid $manager .* state 3 SMINFO_MASTER"
	at a smpquery nodeinfo "$b"
	equals "$(field NodeType) $(field PortGuid)" "Channel Adapter 0x$(guid_of b)"
	at a smpquery -D nodedesc 0,1,3
	equals "$(field 'Node Description')" "c verbena0"
	at a smpquery -c nodedesc 1 0,2
	equals "$(field 'Node Description')" "b verbena0"
	at a smpquery -G portinfo "0x$(guid_of b)"
	equals "$(field Lid) $(field SMLid) $(field LinkState)" "$b $manager Active"
	equals "$(($(field CapMask)))" "$(($(port_file b cap_mask)))"
	at b smpquery portinfo 1 4
	equals "$(field LocalPort) $(field LinkState) $(field PhysLinkState)" "2 Down Polling"
	at a smpquery switchinfo 1
	equals "$(field LinearFdbTop)" "$(printf '%s\n' "$a" "$b" "$c" | sort -n | tail -n 1)"
	at a smpquery pkeys "$b"
	contains "$out" "0: 0xffff 0x0000"
	expect 255 "$VERBENA" run --host a -- smpquery -t 5 -D nodeinfo 0,1,4
}

# The two administrators print the same, but for what is theirs to choose.
queries_the_administrator() {
	at a saquery
	equals "$(field NodeDescription | sort | xargs)" "a verbena0 b verbena0 c verbena0 leaf1"
	at a saquery -L "b verbena0"
	equals "$out" "$b"
	at a saquery PIR "$b/1"
	equals "$(field Lid) $(field LinkState)" "$b Active"
	at a saquery -s
	equals "$(field EndPortLid)" "$manager"
	at a saquery SMIR
	equals "$(field LID) $(field SMState)" "$manager 3"
	at a saquery --src-to-dst "$a:$b"
	equals "$(field slid) $(field dlid) $(field dgid)" "$a $b $(gid_of b)"
	equals "$(field pkey) $(field mtu) $(field rate)" "0xFFFF 0x85 0x90"
	at a saquery --sgid-to-dgid "$(gid_of b)-$(gid_of c)"
	equals "$(field slid) $(field dlid)" "$b $c"
	at a saquery -p
	equals "$(lines 'PathRecord dump')" 16
	at a saquery -g
	equals "$(field MGID) $(field Mlid) $(field Mtu)" "ff12:401b:ffff::ffff:ffff 0xC000 0x84"
	at a saquery LR "1/2"
	equals "$(field ToPort) $(field ToLID)" "1 $b"
	at a saquery SWIR
	equals "$(field LID) $(field LinearFDBCap)" "1 0xC000"
	at a saquery LFTR "1/$((b / 64))"
	matches "$out" "\s$b\s+2\s"
	at a saquery --smkey 1 PKTR "$b"
	contains "$out" "0xffff 0x0000"
	at a saquery GIR "$b"
	equals "$(field 'GUID 0')" "0x$(guid_of b)"
	at a saquery -S
	equals "$out" ""
	at a saquery -c
	equals "$(field 'Class version')" 2
}

# 10 messages of 4,096 bytes, each in four frames of 1,048. Management adds a little.
counts_traffic() {
	local words=$((10 * 4 * 1048 / 4))

	ping_pongs a b 0
	at c perfquery "$b" 1
	at_least "$(field PortXmitData)" $words
	at_least "$(field PortRcvPkts)" 40
	at c perfquery -x 1 2
	at_least "$(field PortRcvData)" $words
	at c perfquery -a 1
	at_least "$(field PortXmitData)" $((2 * words))

	at c perfquery -R "$b" 1
	at c perfquery -x "$b" 1
	at_least 1000 "$(field PortXmitData)"
	at_least 1000 "$(port_file b counters/port_xmit_data)"
	at c perfquery 1 2
	at_least "$(field PortRcvData)" $words
	at a ibqueryerrors
	contains "$out" "4 nodes checked, 0 bad nodes found"
}

answers_a_ping() {
	[[ $("$VERBENA" run --host a -- ibping -t 200 -f -c 1 "$b") == *" 1 received"* ]]
}

pings() {
	at a ibping -t 5 -f -c 1 "$b"
	contains "$out" "0 received"
	on_host b ibping -S &
	await answers_a_ping
	at a ibping -f -c 100 -G "0x$(guid_of b)"
	contains "$out" "100 packets transmitted, 100 received"
}

a_disabled_port_breaks_a_connection() {
	local status=0

	start_stream a b
	at c ibportstate 1 2 disable
	port_file_is b phys_state "2: Polling"
	port_file_is b state "1: DOWN"
	wait -n "$client" "$server" || status=$?
	equals "$status" 1
	contains "$(cat a b)" "transport retry counter exceeded"
	kill "$client" "$server" 2>/dev/null || true
	at c iblinkinfo
	matches "$out" " 1 +2\[  \] ==\( +Down/Disabled\)"

	[[ $manager == 1 ]] || await subnet_is_up 2
	at c ibportstate 1 2 enable
	await port_file_is b state "4: ACTIVE"
	ping_pongs a b 0
	at c perfquery 1 2
	equals "$(field LinkDownedCounter)" 1
}

a_pulled_cable_shows() {
	"$VERBENA" fault link down --host b
	at a ibhosts
	equals "$(lines .) $(lines '"b verbena0"')" "2 0"
	[[ $manager == 1 ]] || await subnet_is_up 2
	"$VERBENA" fault link up --host b
	await port_file_is b state "4: ACTIVE"
	ping_pongs a b 0
}

# ib_send_bw's server counts what arrives, so it would not end if anything were lost.
joins_a_group_by_mad() {
	local port server

	port=$(free_port)
	on_host a ib_send_bw -g -c UD -F -n 50 -p "$port" &
	server=$!
	await listens_or_died "$server" "$port"
	at b ib_send_bw -g -c UD -F -n 50 -p "$port" 127.0.0.1
	wait "$server" || fail "$(<a)"
	equals "$(port_file a counters/multicast_rcv_packets)" 50
	at a saquery -g
	equals "$(lines MGID)" 1
}

has_member() {
	[[ $("$VERBENA" run --host c -- saquery --smkey 1 -m) == *"$1 verbena0"* ]]
}

shows_the_groups_of_rdma_cm() {
	local server

	on_host a stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1 &
	server=$!
	await grep -qs joined a
	has_member a
	at c saquery -g
	contains "$(<a)" "joined dgid: ff12:4001:ffff::f01:203 mlid 0xc001"
	matches "$out" "ff12:4001:ffff::f01:203\s+Mlid\.+0xC001"
	at b mckey -m 239.1.2.3 -s
	wait "$server"
}

for kind in built-in opensm; do
	for case in shows_the_port discovers_the_nodes shows_the_routes queries_the_agents \
		queries_the_administrator counts_traffic pings a_disabled_port_breaks_a_connection \
		a_pulled_cable_shows joins_a_group_by_mad shows_the_groups_of_rdma_cm; do
		check managed_by $kind $case
	done
done

a_host_can_disable_its_own_port() {
	at b ibportstate -D 0 1 disable
	port_file_is b phys_state "3: Disabled"
	at b ibportstate -C verbena0 -P 1 -D 0 1 enable
	ping_pongs a b 0
}

a_lid_that_is_set_by_hand_works() {
	at a ibportstate "$b" 1 lid 77
	equals "$(lid_of b)" 77
	ping_pongs a b 0
}

agents_describe_the_profile() {
	local device

	device=$("$VERBENA" run --profile connectx3 --host old -- ibstat -l)
	expect 0 "$VERBENA" run --profile connectx3 --host old -- ibstat "$device" 1
	contains "$out" "Rate: 56"
	at a ibnetdiscover
	matches "$out" "\"old $device\" lid [0-9]+ 4xFDR"
}

a_partition_stops_mads() {
	"$VERBENA" fault partition a b
	expect 255 "$VERBENA" run --host a -- smpquery -t 5 nodeinfo "$b"
	at a smpquery nodeinfo 1
	"$VERBENA" fault heal
	at a smpquery nodeinfo "$b"
}

osmtest_passes_its_multicast_flow() {
	# With this, which Meson sets, osmtest finds garbage in place of a query's status.
	unset MALLOC_PERTURB_
	at a osmtest -f m -M3 -l osmtest.log
	contains "$out" 'TEST "Multicast" PASS'
}

mads_are_captured() {
	expect 0 "$VERBENA" run --host a --pcap mads.pcapng -- sh -c \
		"smpquery nodeinfo $b && smpquery -D nodedesc 0,1 && saquery && perfquery $b 1"
	tshark -r mads.pcapng -T fields -e infiniband.lrh.vl -e infiniband.mad.mgmtclass \
		-e infiniband.mad.method -e infiniband.mad.attributeid -e _ws.malformed >frames
	out=$(tr -s '\t' ' ' <frames)
	equals "$(lines '^0x0f 0x01 0x81 0x0011 $') $(lines '^0x0f 0x81 0x.1 0x0010 $')" "1 2"
	# The table of four nodes takes three segments.
	equals "$(lines '^0x00 0x03 0x92 0x0011') $(lines '^0x00 0x04 0x81 0x0012 $')" "3 1"
}

check managed_by built-in a_host_can_disable_its_own_port
check managed_by built-in a_lid_that_is_set_by_hand_works
check managed_by built-in agents_describe_the_profile
check managed_by built-in a_partition_stops_mads
check managed_by built-in mads_are_captured
check managed_by built-in osmtest_passes_its_multicast_flow
finish
