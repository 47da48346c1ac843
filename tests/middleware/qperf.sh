#!/usr/bin/env bash
# qperf's RDMA tests. Its ver_ tests check the result of each atomic.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# run_qperf TEST [OPTION...]
run_qperf() {
	local port

	port=$(free_port)
	on_host server qperf --listen_port "$port" &
	server=$!
	await listens_or_died "$server" "$port"
	on_host client qperf --listen_port "$port" --time 1 --verbose_stat --unify_units \
		"${@:2}" "$server_address" "$1" &
	wait $!
}

# qperf_test TEST [OPTION...]
qperf_test() {
	local tries=1

	prepare_server_host
	# With rdma_cm, qperf 0.4.11 tells its port before it listens, and may lose that race.
	until run_qperf "$@"; do
		grep -q "Event rejected" client || fail "$(tail -n 40 server client)"
		((++tries <= 10)) || fail "every connection was rejected"
	done
	kill -0 "$server" || fail "the server has ended: $(<server)"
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
