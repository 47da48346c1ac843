#!/usr/bin/env bash
# Stock OpenSM takes over, and verbs obey what it sets.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

as_nobody=$(realpath "$(dirname "$0")/../behaviour/as-nobody")

# rpings SERVER_HOST CLIENT_HOST
rpings() {
	local address server

	address=$(status ".hosts[] | select(.name == \"$1\").address")
	on_host "$1" rping -s -V -C 20 -p 7000 &
	server=$!
	await rdma_listens_or_died "$server" 7000
	at "$2" rping -c -V -C 20 -p 7000 -a "$address"
	wait "$server"
}

# cmposts SERVER_HOST CLIENT_HOST
cmposts() {
	local server

	on_host "$1" "$VERBENA" cmpost -n 50 &
	server=$!
	await rdma_listens_or_died "$server" 4096
	at "$2" "$VERBENA" cmpost -c -n 50 -l "$(lid_of "$1")" -g "0x$(guid_of "$1")"
	wait "$server"
	contains "$(<"$1")" "50 connections closed cleanly"
}

connections_work() {
	rpings a b
	cmposts b a
}

a_connection_survives_both_hand_overs() {
	start_stream a b
	start_opensm c
	carries_more b
	port_file_is a sm_lid "$(port_file c lid)"
	stop_opensm
	await port_file_is a sm_lid 0x1
	carries_more b
	kill -0 "$server" "$client"
	at a sminfo
	matches "$out" "sm lid 1 .*SMINFO_MASTER"
}

the_built_in_manager_resumes_after_a_kill() {
	start_opensm c
	kill -KILL "$opensm"
	await port_file_is a sm_lid 0x1
	add_hosts d
	ping_pongs a d 0
}

a_new_host_waits_for_its_port() {
	at d ibstat verbena0 1
	matches "$out" "State: Active.*SM lid: $c"
	add_hosts h{1..12}
	rpings a h12
}

# reaches_every_lid HOST COUNT
reaches_every_lid() {
	local base lid

	base=$(lid_of "$1")
	for ((lid = base; lid < base + $2; lid++)); do
		at a smpquery nodedesc $lid
		contains "$out" "$1 verbena0"
	done
	at a saquery --src-to-dst "$(($(lid_of a) + 1)):$((base + 2))"
	equals "$(($(field dlid)))" $((base + 2))
}

an_lmc_gives_each_port_several_lids() {
	start_opensm c --lmc 2
	equals "$(port_file b lid_mask_count)" 2
	at b ibv_devinfo
	matches "$out" "port_lmc:[[:space:]]+0x02"
	reaches_every_lid b 4
	connections_work
	stop_opensm
	await port_file_is a sm_lid 0x1
	reaches_every_lid b 4
}

new_lids_and_a_new_prefix_are_used() {
	echo "subnet_prefix 0xfec0000000000007" >opensm.conf
	start_opensm c --reassign_lids --config "$PWD/opensm.conf"
	equals "$(for host in a b c; do lid_of $host; done | sort -n | tail -n 1)" 4
	matches "$(port_file a gids/0)" "^fec0:0000:0000:0007:"
	ping_pongs a b 0 -g 0
	connections_work
	stop_opensm
	await port_file_is a sm_lid "$(printf 0x%x "$(switch_lid)")"
	connections_work
}

switch_lid() {
	"$VERBENA" run --host a -- ibswitches | sed 's/.* lid \([0-9]*\) .*/\1/'
}

partitions_keep_hosts_apart() {
	add_hosts d
	cat >partitions.conf <<-END
		Default=0x7fff : ALL=limited, SELF=full;
		red=0x1, indx0 : 0x$(guid_of a)=full, 0x$(guid_of b)=full;
		blue=0x2, indx0 : 0x$(guid_of d)=full;
	END
	start_opensm c --Pconfig "$PWD/partitions.conf"
	equals "$(port_file a pkeys/0) $(port_file a pkeys/1) $(port_file d pkeys/0)" \
		"0x8001 0x7fff 0x8002"
	ping_pongs a b 0
	rpings a b
	ping_pongs a d 1
	at c smpquery portinfo "$a"
	at_least "$(field PkeyViolations)" 1
	on_host a rping -s -p 7000 &
	await rdma_listens_or_died $! 7000
	expect 255 "$VERBENA" run --host d -- rping -c -C 1 -p 7000 \
		-a "$(status '.hosts[] | select(.name == "a").address')"
	kill $!
	wait $! || true

	stop_opensm
	await port_file_is a pkeys/1 0xffff
	rpings a d
}

# The switch sends b's packets to c.
forwarding_tables_are_obeyed() {
	{
		echo "Unicast lids [0x0-0xbfff] of switch Lid 1 guid 0x0273770000000001 (leaf1):"
		printf '0x%04x %03d\n' 1 0 "$a" 1 "$b" 3 "$c" 3
	} >tables
	start_opensm c --routing_engine file --lfts_file "$PWD/tables"
	ping_pongs a c 0
	ping_pongs b a 1
	kill "$opensm"
	await port_file_is a sm_lid 0x1
	ping_pongs b a 0
}

is_standing_by() {
	[[ $("$VERBENA" run --host a -- sminfo -t 100 "$b" 2>&1) == *SMINFO_STANDBY ]]
}

a_standby_takes_over() {
	printf 'sminfo_polling_timeout 200\npolling_retry_number 2\n' >opensm.conf
	start_opensm c --priority 5
	on_host b opensm --config "$PWD/opensm.conf" &
	await is_standing_by
	kill -KILL "$opensm"
	await port_file_is a sm_lid "$(port_file b lid)"
	ping_pongs a c 0
}

an_m_key_protects_the_ports() {
	printf 'm_key 0x1234\nm_key_protection_level 2\n' >opensm.conf
	start_opensm c --config "$PWD/opensm.conf"
	expect 255 "$VERBENA" run --host a -- smpquery -t 5 portinfo "$b"
	at a smpquery --m_key 0x1234 portinfo "$b"
	at_least "$(field MkeyViolations)" 1
	stop_opensm
	await port_file_is a sm_lid 0x1
	at a smpquery portinfo "$b"
}

# h1 to h32 are on the first leaf, whose ports 33 and 34 lead to the spines.
a_hundred_hosts() {
	local last

	start_agent
	add_hosts h{1..100}
	last=$(lid_of h100)
	at h1 ibtracert "$(lid_of h1)" "$last"
	matches "$out" '"leaf1".*"spine[12]".*"leaf4".*"h100 verbena0"'
	start_opensm h50
	at h1 ibhosts
	equals "$(lines .)" 100
	at h1 ibswitches
	equals "$(lines leaf) $(lines spine)" "4 2"
	at h100 saquery -p
	equals "$(lines 'PathRecord dump')" $((106 * 106))
	rpings h1 h100
	cmposts h100 h1

	at h1 ibportstate 1 33 disable
	await subnet_is_up 2
	at h1 ibtracert "$(lid_of h1)" "$last"
	contains "$out" '"spine2"'
	ping_pongs h1 h100 0
	stop_opensm
	await port_file_is h1 sm_lid 0x1
	at h1 ibportstate 1 34 disable
	ping_pongs h1 h2 0
	ping_pongs h1 h100 1
}

needs_no_root_and_no_options() {
	printf '#!/bin/sh\n%s\n' \
		'opensm --once && cat /var/log/opensm.log /var/cache/opensm/guid2lid' >script
	chmod +x script
	if ((EUID == 0)); then
		expect 0 "$as_nobody" script
		[[ $out != *SKIP* ]] || skip "this root cannot change its user"
	else
		at a ./script
	fi
	contains "$out" "SUBNET UP"
	contains "$out" "0x0273770000000001 0x0001 0x0001"
	[[ $out$err != *ERR* ]] || fail "$out$err"
}

check managed_by opensm connections_work
check managed_by opensm a_new_host_waits_for_its_port
for case in a_connection_survives_both_hand_overs the_built_in_manager_resumes_after_a_kill \
	new_lids_and_a_new_prefix_are_used partitions_keep_hosts_apart forwarding_tables_are_obeyed \
	a_standby_takes_over an_m_key_protects_the_ports an_lmc_gives_each_port_several_lids; do
	check managed_by built-in $case
done
check a_hundred_hosts
check needs_no_root_and_no_options
finish
