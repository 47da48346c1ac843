#!/usr/bin/env bash
# Stock programs between two network namespaces, which a veth pair joins.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=network.sh
source "$(dirname "$0")/network.sh"

enter_own_network "$@"

# This namespace is the client's. A sleeping process holds the server's.
unshare --net sleep infinity &
holder=$!
trap 'kill "$holder"' EXIT
far=(nsenter --target "$holder" --net)

has_left() {
	[[ $(readlink "/proc/$holder/ns/net") != "$(readlink /proc/$$/ns/net)" ]]
}

# configure NUMBER [COMMAND...]: with one segment at a time, packets cross as they would a wire.
configure() {
	"${@:2}" ip -batch - <<-END
		link set lo up
		address add 192.0.2.$1/24 dev wire$1
		link set wire$1 gso_max_segs 1 up
	END
	"${@:2}" ip address add "2001:db8::$1/64" dev "wire$1" nodad || has_ipv6=
}

await has_left
ip link add wire2 type veth peer name wire1 netns "$holder" || skip_script "no veth"
has_ipv6=1
configure 1 "${far[@]}"
configure 2
server_address=192.0.2.1 client_address=192.0.2.2

# on_side server|client COMMAND...: like on_host. Each side has a fabric of its own.
on_side() {
	local address=$client_address place=()

	[[ $1 == client ]] || address=$server_address place=("${far[@]}")
	exec >"$1" 2>&1
	exec timeout "$TIME_LIMIT_S" "${place[@]}" "${unprivileged[@]}" \
		"$VERBENA" run --fabric "$(fabric_of "$1")" --roce "$address" -- "${@:2}"
}

# A fabric has the port until it is idle, so the cases share them.
fabric_of() {
	echo "${shared_fabric:-$1}"
}

serves_tcp() {
	[[ $("${far[@]}" ss -Htln "sport = :$2") ]] || ! kill -0 "$1" 2>/dev/null
}

# meet_by_tcp PROGRAM [OPTION...]
meet_by_tcp() {
	local port=$((10000 + tap_count)) server

	on_side server "$@" -p "$port" &
	server=$!
	await serves_tcp "$server" "$port"
	on_side client "$@" -p "$port" 192.0.2.1 &
	await_pair "$server" $!
}

# meet_by_cm PORT SERVER_COMMAND... -- CLIENT_COMMAND...
meet_by_cm() {
	local port=$1 command=() server

	while shift && [[ $1 != -- ]]; do
		command+=("$1")
	done
	on_side server "${command[@]}" &
	server=$!
	"$VERBENA" wait --fabric "$(fabric_of server)" --listen "$port" --timeout "$TIME_LIMIT_S"
	on_side client "${@:2}" &
	await_pair "$server" $!
}

the_port_follows_its_interface() {
	(on_side client ibv_devinfo -v)
	matches "$(<client)" 'active_mtu:\s+1024 .*GID\[  1\]:\s+::ffff:192.0.2.2, RoCE v2'
	(on_side client cat /sys/class/infiniband/verbena0/ports/1/gid_attrs/ndevs/1)
	equals "$(<client)" wire2
	ip link set wire2 mtu 2143
	(on_side client ibv_devinfo)
	matches "$(<client)" 'active_mtu:\s+1024 '
	ip link set wire2 mtu 2144
	(on_side client ibv_devinfo)
	ip link set wire2 mtu 1500
	matches "$(<client)" 'active_mtu:\s+2048 '
}

runs_pingpong() {
	meet_by_tcp "ibv_$1_pingpong" -g 1 -n 100 -c "${@:2}"
	contains "$(<client)" "100 iters"
	[[ $(cat client server) != *invalid* ]] || fail "the data is wrong"
}

runs_perftest() {
	meet_by_tcp "$@" -F -n 100
	matches "$(<client)" $'\n +[0-9]+ +[0-9]00 '
}

runs_perftest_with_cm() {
	meet_by_cm 18515 ib_write_bw -R -F -n 100 -- ib_write_bw -R -F -n 100 "$server_address"
	matches "$(<client)" $'\n +65536 +100 '
}

# runs_rping COUNT SIZE: it checks what it moves by SEND, READ and WRITE.
runs_rping() {
	meet_by_cm 7174 rping -s -a "$server_address" -C "$1" -S "$2" -V -- \
		rping -c -a "$server_address" -C "$1" -S "$2" -V -v
	equals "$(grep -c '^ping data' client)" "$1"
}

runs_cm_example() {
	meet_by_cm "$2" "$1" -c 10 -- "$1" -c 10 -s "$server_address"
	contains "$(<client)" "return status 0"
}

# runs_mckey GROUP GID: the sender pauses before it sends, and the receiver waits for every message.
runs_mckey() {
	local server

	on_side server stdbuf -oL mckey -m "$1" -b "$server_address" -C 10 &
	server=$!
	await grep -qs 'mckey: joined' server
	on_side client mckey -m "$1" -b "$client_address" -C 10 -s &
	await_pair "$server" $!
	contains "$(<server)" "joined dgid: $2 "
	contains "$(<server)" "data transfers complete"
}

runs_ucx() {
	UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=verbena0:1 \
		meet_by_tcp ucx_perftest -t "$1" -s "$2" -n 100 -w 10
	matches "$(<client)" 'Final: +100 '
}

over_ipv6() {
	[[ $has_ipv6 ]] || skip "no IPv6"
	server_address=2001:db8::1 client_address=2001:db8::2
	"$@"
}

# The agent is in the server's namespace, where the client's address does not exist.
one_fabric_uses_shared_memory() {
	local before

	"$VERBENA" down --fabric server
	"$VERBENA" down --fabric client
	shared_fabric=both
	before=$(packets_on_wire)
	runs_rping 20 60000
	(($(packets_on_wire) < before + 100)) || fail "the packets took the wire"
	"$VERBENA" down --fabric both
}

packets_on_wire() {
	ip -json -stats link show wire2 | jq '.[0].stats64.tx.packets'
}

# lose_packets [COMMAND...]. The CM's messages are spared, since it waits seconds to repeat one.
lose_packets() {
	"$@" nft -f - <<-END
		flush ruleset
		table inet loss {
			chain in {
				type filter hook input priority 0
				udp dport 4791 @th,104,24 != 1 numgen random mod 100 < 2 counter drop
			}
		}
	END
}

packets_lost() {
	"$@" nft --json list ruleset | jq '.. | .packets? // empty'
}

data_survives_2_percent_loss() {
	{ lose_packets && lose_packets "${far[@]}"; } || skip "no nftables"
	runs_rping 100 60000
	runs_pingpong rc -s 60000
	at_least "$(packets_lost)" 20
	at_least "$(packets_lost "${far[@]}")" 20
}

# A shaper with a short queue, behind a socket that fills.
data_survives_a_slow_link() {
	tc qdisc add dev wire2 root tbf rate 100mbit burst 4k limit 20k || skip "no tbf"
	runs_rping 10 60000
	runs_perftest ib_write_bw -s 30000
	tc qdisc del dev wire2 root
}

check the_port_follows_its_interface
check runs_pingpong rc -s 5000
check runs_pingpong rc -e
check runs_pingpong uc -s 5000
check runs_pingpong ud -s 1000
check runs_pingpong srq
check runs_perftest ib_send_bw
check runs_perftest ib_write_bw -b -q 8
check runs_perftest ib_read_bw
check runs_perftest ib_atomic_bw
check runs_perftest ib_write_lat
check runs_perftest_with_cm
check runs_rping 20 5000
check runs_cm_example ucmatose 7471
check runs_cm_example udaddy 7174
check runs_mckey 239.1.2.3 ::ffff:239.1.2.3
check runs_ucx tag_lat 8
check runs_ucx tag_bw 200000
check over_ipv6 runs_pingpong ud -s 1000
check over_ipv6 runs_rping 20 5000
check over_ipv6 runs_mckey ff15::123 ff15::123
check one_fabric_uses_shared_memory
check data_survives_a_slow_link
check data_survives_2_percent_loss
finish
