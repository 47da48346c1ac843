#!/usr/bin/env bash
# The programs of the package ibverbs-utils.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"

ibv_devices_lists_the_adapter() {
	local guid

	guid=$("$VERBENA" run -- cat /sys/class/infiniband/verbena0/node_guid)
	expect 0 "$VERBENA" run -- ibv_devices
	matches "$out" "verbena0[[:space:]]+${guid//:/}"
	equals "$err" ""
}

# The newest one probes for a feature that we lack, which earns it a warning.
ibv_devinfo_makes_no_mistake() {
	expect 0 "$VERBENA" run -- ibv_devinfo -v
	contains "$out" PORT_ACTIVE
}

ibv_devinfo_shows_an_active_port() {
	start_agent
	expect 0 "$VERBENA" run --host a -- ibv_devinfo -v
	matches "$out" "hca_id:[[:space:]]+verbena0"
	matches "$out" "state:[[:space:]]+PORT_ACTIVE"
	matches "$out" "link_layer:[[:space:]]+InfiniBand"
	matches "$out" "port_lid:[[:space:]]+$(status '.hosts[0].lid')"$'\n'
	matches "$out" "GID\[ +0\]:[[:space:]]+fe80:"
	equals "$err" ""
}

# pingpong rc|uc|ud|srq [OPTION...]: by default, 1000 exchanges of 4096 bytes, or 1024 on UD.
pingpong() {
	local size=4096

	[[ $1 != ud ]] || size=1024
	run_pair "ibv_$1_pingpong" "${@:2}"
	contains "$(<server)" "1000 iters in"
	contains "$(<client)" "1000 iters in"
	at_least "$(bytes_from server)" $((1000 * size))
	at_least "$(bytes_from client)" $((1000 * size))
}

check checked ibv_devices_lists_the_adapter
check ibv_devinfo_shows_an_active_port
check checked ibv_devinfo_makes_no_mistake
for type in rc uc ud srq; do
	check pingpong $type
	check checked pingpong $type -e
	check checked pingpong $type -g 0
done
check checked pingpong srq -e -q 200
finish
