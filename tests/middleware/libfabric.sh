#!/usr/bin/env bash
# libfabric's verbs provider.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# An endpoint takes the address of one of the machine's interfaces, which names no other host.
shared_host=default

# pingpong ENDPOINT SIZE [OPTION...]: -c checks every byte.
pingpong() {
	local port iterations=20
	local command=(fi_pingpong -p verbs -e "$1" -S "$2" -I "$iterations" -c "${@:3}")

	port=$(free_port)
	serve_tcp "$port" "${command[@]}" -B "$port"
	run_client "${command[@]}" -P "$port" 127.0.0.1
	matches "$(<client)" " $iterations +=$iterations "
	adapter_carried $((2 * iterations * $2))
}

check checked pingpong msg 64
check checked pingpong msg 1048576
check checked pingpong rdm 64
check pingpong rdm 1048576 -m tagged
check checked pingpong dgram 1024
finish
