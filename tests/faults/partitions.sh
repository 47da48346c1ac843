#!/usr/bin/env bash
# How rdma_cm chooses a partition.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"

set_pkeys=$(dirname "$VERBENA")/tests/faults/set_pkeys

# give_tables SERVER_P_KEYS CLIENT_P_KEYS: with commas between the keys.
give_tables() {
	local -a keys

	prepare_server_host
	"$VERBENA" run --host client -- ibv_devinfo >/dev/null
	IFS=, read -ra keys <<<"$1"
	"$VERBENA" run --host "$server_host" -- "$set_pkeys" "${keys[@]}"
	IFS=, read -ra keys <<<"$2"
	"$VERBENA" run --host client -- "$set_pkeys" "${keys[@]}"
}

# serve PORT COMMAND...
serve() {
	on_host server "${@:2}" &
	server=$!
	await rdma_listens_or_died "$server" "$1"
}

rping_finds_the_shared_partition() {
	give_tables "$@"
	serve 7174 rping -s -p 7174 -C 5
	run_client rping -c -a "$server_address" -p 7174 -C 5 -V
}

rping_finds_no_route() {
	give_tables "$@"
	serve 7174 rping -s -p 7174 -C 5
	expect 255 "$VERBENA" run --host client -- rping -c -a "$server_address" -p 7174
	contains "$err" "RDMA_CM_EVENT_ROUTE_ERROR, error -22"
}

udaddy_finds_the_shared_partition() {
	give_tables "$@"
	serve 7174 udaddy
	run_client udaddy -s "$server_address"
}

check rping_finds_the_shared_partition 0x7fff,0x8002,0x8001 0x7fff,0x8001
check rping_finds_the_shared_partition 0x7fff,0x8001 0x7fff,0x8003,0x0001
check udaddy_finds_the_shared_partition 0x7fff,0x8001 0x7fff,0,0x8001
check rping_finds_no_route 0x7fff,0x8001 0x7fff,0x8002
check rping_finds_no_route 0x0001 0x0001
finish
