#!/usr/bin/env bash
# Stock programs on a cluster's nodes, by name, with its options and its faults.
# shellcheck disable=SC2029 # The words are to be expanded here.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

rping_between() {
	ssh "$2" rping -s -C 5 &
	verbena wait --listen 7174
	ssh "$1" rping -c -a "$2" -C 5 -V
	wait $!
}

# by_tcp PORT COMMAND...: with its server on node2.
by_tcp() {
	ssh node2 "${@:2}" &
	await listens node2 "$1"
	"${@:2}" node2
	wait $!
	has_sent node1 1
}

each_rail_reaches_its_like() {
	local second='.hosts[] | select(.name == "node2").ports[1]'

	ssh node2 rping -s -C 5 &
	verbena wait --listen 7174
	rping -c -a "$(status "$second.address")" -C 5 -V
	wait $!
	verbena fault link down node2:verbena0
	by_tcp 47592 fi_pingpong -p verbs -e msg -d verbena1 -S 1024 -I 10 -c
	at_least "$(status "$second.counters.bytes_received")" 10240
	equals "$(status '[.hosts[].ports[0].counters.bytes_received] | add')" 0
}

# Direct copy is what would be lost if the nodes could not see each other's processes.
direct_copy_crosses_nodes() {
	by_tcp 18515 ib_write_lat -F -n 200
	at_least "$(status .counters.direct_copies)" 1
}

every_node_has_the_options() {
	rping_between node2 node3
	contains "$(ssh node3 ibv_devinfo)" mlx5_0
	at_least "$(status '[.hosts[1:][].counters.injected_delays] | min')" 1
}

options_apply_to_every_node() {
	inside "-n 3 --profile connectx6 --fault delay=1us --pcap all.pcapng" every_node_has_the_options
	equals "$(tshark -r all.pcapng -Y 'infiniband.bth.opcode == 4' -T fields \
		-e infiniband.lrh.slid | sort -u | wc -l)" 2
}

one_verdict_covers_all_nodes() {
	cc -g "$tests/../examples/bugs/stale_key.c" -o stale_key -libverbs
	cluster 9 --nodes 3 --error-exitcode 9 --report findings -- \
		sh -c 'ssh node3 ./stale_key; ssh node2 ./stale_key; true'
	equals "$(grep -c 'error \[mr-stale-lkey\]' .err)" 1
	equals "$(jq -c '[.type, .count, .host, .hosts]' findings | xargs)" \
		"[finding,1,node3,null] [repeated,2,node3,[node2,node3]]"
	matches "$(verbena report findings)" 'seen +2 times on node3, node2'
}

traffic_can_be_required() {
	inside "--nodes 3 --require-traffic" rping_between node2 node3
	cluster 1 --require-traffic -- ssh node2 ibv_devinfo
	contains "$err" "no RDMA data moved"
}

power_silences_the_whole_node() {
	local status=0

	ssh node2 'touch /dev/shm/old; exec nc -l -p 7000' >/dev/null 2>lost &
	await listens node2 7000
	exec 3<>/dev/tcp/node2/7000
	verbena fault power off node2
	wait $! || status=$?
	equals "$status, $(<lost)" "255, Connection to node2 closed by remote host."
	expect 1 pgrep -x nc
	# Neither an end nor a refusal comes.
	expect 124 timeout 0.2 cat <&3
	expect 124 timeout 0.2 bash -c ': </dev/tcp/node2/7000'
	expect 255 ssh node2 true
	contains "$err" "No route to host"

	verbena fault power on node2
	equals "$(ssh node2 'hostname -i; ls -A /dev/shm')" 10.0.0.2
	expect 1 bash -c ': </dev/tcp/node2/7000'
	rping_between node1 node2
}

a_partition_leaves_the_ethernet() {
	verbena fault partition node1,node2 node3,node4
	rping_between node3 node4
	expect 255 ssh node2 rping -c -a node3
	contains "$err" ADDR_ERROR
	verbena fault clear node3
	rping_between node2 node3
	equals "$(verbena fault)" $'partition node1 node4\npartition node2 node4'
}

check inside "" rping_between node1 node2
check inside "" by_tcp 18515 ib_send_bw -F -n 100
check inside "" direct_copy_crosses_nodes
for endpoint in msg rdm dgram; do
	check inside "" by_tcp 47592 fi_pingpong -p verbs -e "$endpoint" -S 1024 -I 10 -c
done
check inside "--profile e810" rping_between node1 node2
check inside "--profile e810" by_tcp 47592 fi_pingpong -p verbs -e msg -S 1024 -I 10 -c
check inside "--profile e810" by_tcp 13337 env UCX_TLS=ud ucx_perftest -t tag_lat -n 100 -w 1
check inside "--devices 2" each_rail_reaches_its_like
check options_apply_to_every_node
check as_it_is one_verdict_covers_all_nodes
check traffic_can_be_required
check inside "" power_silences_the_whole_node
check inside "--nodes 4" a_partition_leaves_the_ethernet
finish
