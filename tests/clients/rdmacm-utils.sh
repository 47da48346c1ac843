#!/usr/bin/env bash
# The programs of the package rdmacm-utils, perftest with -R, and a TCP program on librspreload.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"

ulimit -n 1024
rspreload=$(pkg-config --variable=libdir librdmacm)/rsocket/librspreload.so

carried() {
	at_least $(($(bytes_from client) + $(bytes_from server))) "$1"
}

runs_rping() {
	start_server 7174 rping -s -C 50 -S 5000 -V "$@"
	run_client rping -c -a "$server_address" -C 50 -S 5000 -V -v "$@"
	equals "$(grep -c '^ping data' client)" 50
	carried $((50 * 2 * 5000))
}

runs_rping_over_ipv6() {
	start_server 7174 rping -s -a :: -C 3 -V
	expect 0 "$VERBENA" run --host server -- rping -c -a ::1 -C 3 -V -v
	contains "$out" rdma-ping-2
	wait "$server"
}

rping_reports_a_missing_host_or_listener() {
	start_server 7174 rping -s
	expect 255 "$VERBENA" run -- rping -c -a 127.1.0.2 -C 1
	contains "$err" "RDMA_CM_EVENT_ADDR_ERROR, error -110"
	expect 255 "$VERBENA" run -- rping -c -a "$server_address" -p 7175 -C 1
	contains "$err" "RDMA_CM_EVENT_REJECTED, error 8"
	expect 255 "$VERBENA" run -- rping -c -a 127.0.0.1 -C 1
	contains "$err" "RDMA_CM_EVENT_REJECTED, error 8"
}

a_named_host_reaches_the_default_one() {
	start_agent
	on_host default rping -s -C 3 -V &
	"$VERBENA" wait --listen 7174
	expect 0 "$VERBENA" run --host client -- rping -c -a 127.0.0.1 -C 3 -V
	wait $!
	at_least "$(bytes_from default)" 1
}

# ucmatose CONNECTIONS [OPTION...]
runs_ucmatose() {
	start_server 7471 ucmatose -c "$@"
	run_client ucmatose -s "$server_address" -c "$@"
	contains "$(<client)" "return status 0"
	carried $(($1 * 2 * 10 * 100))
}

runs_ucmatose_by_gid() {
	local gid

	start_server 7471 ucmatose -f gid -b :: -P ib
	gid=$(status '.hosts[] | select(.name == "server").gid')
	run_client ucmatose -f gid -s "$gid" -P ib
	carried 2000
}

runs_udaddy() {
	start_server 7174 udaddy -c 4
	run_client udaddy -s "$server_address" -c 4
	carried $((4 * 2 * 10 * 100))
}

runs_mckey() {
	start_agent
	on_host server stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1 &
	server=$!
	await grep -qs joined server
	run_client mckey -m 239.1.2.3 -s
	contains "$(<server)" "data transfers complete"
	equals "$(status '.hosts[] | select(.name == "server").counters.packets_received')" 10
}

runs_cmtime() {
	start_server 7471 cmtime -c 500
	run_client_alone cmtime -s "$server_address" -c 500
	matches "$(<client)" "disconnect +: +[0-9]"
	! grep -w '[Ee]rror' client || fail "$(<client)"
}

runs_rdma_server_and_client() {
	start_server 7471 rdma_server
	run_client rdma_client -s "$server_address"
	contains "$(<client)" "rdma_client: end 0"
	carried 32
}

# streams PROGRAM [OPTION...]
streams() {
	start_server 7471 "$@" -T v -S 100000 -C 10 -I 5
	run_client "$@" -s "$server_address" -T v -S 100000 -C 10 -I 5
	matches "$(<client)" "custom +97k +10 +5 "
	[[ $(cat client server) != *fail* ]] || fail "$(cat client server)"
	carried $((2 * 100000 * 10 * 5))
}

runs_udpong() {
	start_agent
	port=$(free_port)
	on_host server udpong -b 127.0.0.1 -p "$port" &
	server=$!
	await bash -c "[[ \$(ss -Huln 'sport = :$port') ]]"
	expect 0 "$VERBENA" run --host server -- udpong -s 127.0.0.1 -p "$port" -S 1000 -C 100 -T e
	matches "$out" "custom +1000 +200 "
	at_least "$(bytes_from server)" 100000
}

runs_rcopy() {
	head -c 5000000 /dev/urandom >original
	start_server 7427 rcopy
	run_client_alone rcopy original "$server_address:$PWD/copy"
	cmp original copy
	carried 5000000
}

# perftest TEST [OPTION...]
perftest_with_rdma_cm() {
	start_server 18515 "ib_$1" -R -F -n 200 -s 1024 "${@:2}"
	run_client "ib_$1" -R -F -n 200 -s 1024 "${@:2}" "$server_address"
	matches "$(<client)" $'\n 1024 +[0-9]+ '
	carried $((200 * 1024))
}

# tcp_program_runs_over_rdma LD_PRELOAD: librspreload would fall back to TCP in silence.
tcp_program_runs_over_rdma() {
	local preload=${1/rspreload/$rspreload} port

	preload=${preload/verbena/$(dirname "$VERBENA")/libverbena.so}
	preload+=${VERBENA_TEST_RUNTIME:+:$VERBENA_TEST_RUNTIME} # From scripts/sanitize.
	port=$(free_port)
	head -c 3000000 /dev/urandom >original
	start_server "$port" env "LD_PRELOAD=$preload" \
		sh -c "exec nc.traditional -n -l -p $port >copy </dev/null"
	equals "$(ss -Htan "sport = :$port")" ""
	run_client env "LD_PRELOAD=$preload" \
		sh -c "exec nc.traditional -n -q 0 $server_address $port <original"
	cmp original copy
	at_least "$(bytes_from client)" 3000000
}

check checked runs_rping
check runs_rping -q
check checked runs_rping_over_ipv6
check checked rping_reports_a_missing_host_or_listener
check checked a_named_host_reaches_the_default_one
check checked runs_ucmatose 1
check runs_ucmatose 3000
check checked runs_ucmatose 10 -m
check checked runs_ucmatose_by_gid
check checked runs_udaddy
check checked runs_mckey
check checked runs_cmtime
check checked runs_rdma_server_and_client
check streams rstream
check checked streams rstream -T b
check checked streams riostream
check checked runs_udpong
check checked runs_rcopy
for test in send_lat send_bw write_lat write_bw read_lat read_bw; do
	check checked perftest_with_rdma_cm $test
done
check perftest_with_rdma_cm write_bw -q 4 -b
check checked perftest_with_rdma_cm send_lat -c UD
check checked tcp_program_runs_over_rdma verbena:rspreload
check tcp_program_runs_over_rdma rspreload:verbena
finish
