#!/usr/bin/env bash
# UCX's own tools. Its data is checked by the test of MPI.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

ucx_info_lists_both_transports() {
	alone ucx_info -d
	matches "$(<client)" "Transport: rc_verbs[#[:space:]]+Device: verbena0:1"
	matches "$(<client)" "Transport: ud_verbs[#[:space:]]+Device: verbena0:1"
	contains "$(<client)" "Connection manager: rdmacm"
	lacks 'WARN|ERROR|failed' client
}

# perftest TRANSPORTS TEST SIZE [OPTION...]: left to itself, UCX takes shared memory on one machine.
perftest() {
	local port iterations=100

	port=$(free_port)
	export UCX_TLS=$1
	serve_tcp "$port" ucx_perftest -p "$port"
	run_client ucx_perftest 127.0.0.1 -p "$port" -t "$2" -s "$3" -n $iterations -w 1 "${@:4}"
	matches "$(<client)" "Final: +$iterations "
	lacks 'WARN|ERROR' server client
	adapter_carried $((iterations * $3))
}

check checked ucx_info_lists_both_transports
check checked perftest rc tag_lat 8
check perftest rc tag_bw 1048576
check checked perftest ud tag_lat 8
check checked perftest ud tag_bw 65536
check perftest rc ucp_put_lat 8
check checked perftest rc ucp_put_bw 65536
check perftest rc ucp_get 65536
for operation in add fadd swap cswap; do
	check checked perftest rc ucp_$operation 8
done
check checked perftest rc ucp_am_bw 4096
check checked perftest rc stream_bw 4096
finish
