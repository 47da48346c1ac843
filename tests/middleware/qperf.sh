#!/usr/bin/env bash
# qperf's RDMA tests. Its ver_ tests check the result of each atomic.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# qperf_test TEST [OPTION...]
qperf_test() {
	local port

	port=$(free_port)
	serve_tcp "$port" qperf --listen_port "$port"
	run_client_alone qperf --listen_port "$port" --time 1 --verbose_stat --unify_units \
		"${@:2}" "$server_address" "$1"
	cat client
	matches "$(<client)" "(bw|latency|msg_rate) += +[1-9]"
	lacks '[Ff]ail|[Mm]ismatch|[Ee]rror\b' server client
	adapter_delivered_messages 2
	equals "$(status .counters.failed_completions)" 0
}

for test in {rc,uc,ud}_{bi_bw,bw,lat} {rc,uc}_rdma_write_{bw,lat} rc_rdma_read_bw \
	ver_rc_{compare_swap,fetch_add}; do
	check checked qperf_test "$test"
done
for test in {rc,uc}_rdma_write_poll_lat rc_rdma_read_lat rc_{compare_swap,fetch_add}_mr; do
	check qperf_test "$test"
done
check qperf_test rc_lat --use_cm 1
finish
