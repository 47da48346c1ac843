#!/usr/bin/env bash
# Hop limits, with this network namespace as the router between two others.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=network.sh
source "$(dirname "$0")/network.sh"

enter_own_network "$@"
echo 1 >/proc/sys/net/ipv4/ip_forward || skip_script "cannot forward"

# A sleeping process holds each side's namespace.
holders=()
trap 'kill "${holders[@]}"' EXIT

has_left() {
	[[ $(readlink "/proc/$1/ns/net") != "$(readlink /proc/$$/ns/net)" ]]
}

# at SIDE COMMAND...
at() {
	nsenter --target "${holders[$1]}" --net "${@:2}"
}

for side in 1 2; do
	unshare --net sleep infinity &
	holders[side]=$!
	await has_left $!
	ip link add "side$side" up type veth peer name wire netns $! || skip_script "no veth"
	ip address add "10.9.$side.1/24" dev "side$side"
	at "$side" ip -batch - <<-END
		link set lo up
		link set wire up
		address add 10.9.$side.2/24 dev wire
		route add default via 10.9.$side.1
	END
done

listens() {
	[[ $(at 1 ss -Htln "sport = :$1") ]]
}

# converse HOP_LIMIT: has the client's status.
converse() {
	local port=$((10000 + tap_count))
	local run=(timeout "$TIME_LIMIT_S" "$VERBENA" run --check)
	local program=(ucx_perftest -t am_bw -x rc_verbs -d verbena0:1 -n 10 -w 0 -p "$port")

	export UCX_IB_HOP_LIMIT=$1 UCX_RC_TIMEOUT=20ms UCX_HANDLE_ERRORS=none
	ulimit -c 0
	nsenter --target "${holders[1]}" --net "${run[@]}" --fabric a --roce 10.9.1.2 -- \
		"${program[@]}" >server 2>&1 &
	await listens "$port"
	at 2 "${run[@]}" --fabric b --roce 10.9.2.2 -- "${program[@]}" 10.9.1.2 >client 2>&1
}

crosses() {
	converse "$1" || fail "$(cat server client)"
}

dies_at_the_router() {
	if converse 1; then
		fail "the packets have arrived"
	fi
	matches "$(<client)" 'retry-exceeded.*grh\.hop_limit of 1'
}

check crosses 2
check crosses 0
check dies_at_the_router
finish
