#!/usr/bin/env bash
# DAPL's own tests, with the configuration that `verbena run` supplies.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# dtest_pair PROVIDER [OPTION...]: the client learns the server's address over TCP.
dtest_pair() {
	local command=(dtest -b 4096 -B 10 -P "$@")

	# Its ports are fixed, so other runs of this script must wait.
	exec 9<"$(command -v dtest)"
	flock 9
	serve_tcp 15828 "${command[@]}"
	run_client "${command[@]}" -h 127.0.0.1
	contains "$(<server)" PASSED
	contains "$(<client)" PASSED
	at_least "$(bytes_from server)" $((10 * 4096))
	at_least "$(bytes_from client)" $((10 * 4096))
}

is_ready_or_died() {
	grep -qs "Service Point Ready" server || ! kill -0 "$server" 2>/dev/null
}

# start_dapltest PROVIDER: sets $dapltest to both sides' options, and $address to the server's.
start_dapltest() {
	# The scm provider listens on loopback's address, at the TCP port that is 1000 higher.
	address=127.0.0.1
	[[ $1 != *-cma ]] || address=$server_address
	dapltest=(-D "$1" -n $(($(free_port) - 1000)))
	prepare_server_host
	on_host server dapltest -T S "${dapltest[@]}" &
	server=$!
	await is_ready_or_died
	contains "$(<server)" "Service Point Ready - $1"
}

stop_dapltest() {
	run_client dapltest -T Q "${dapltest[@]}" -s "$address"
}

# transactions PROVIDER: two threads with two endpoints each. -V checks the data.
transactions() {
	start_dapltest "$1"
	run_client_alone dapltest -T T "${dapltest[@]}" -s "$address" -V -t 2 -w 2 -i 20 \
		client SR 4096 2 server SR 4096 2 client RW 4096 1 server RW 4096 1 \
		client RR 4096 1 server RR 4096 1 client SR 64 1 server SR 64 1
	contains "$(<client)" "2 threads, 2 EPs"
	lacks -i 'error|fail' server client
	stop_dapltest
	at_least "$(bytes_from server)" $((4 * 20 * 4 * 4096))
	at_least "$(bytes_from client)" $((4 * 20 * 4 * 4096))
}

# performance PROVIDER RW|RR
performance() {
	start_dapltest "$1"
	run_client_alone dapltest -T P "${dapltest[@]}" -s "$address" -i 100 -p 16 "$2" 65536 1
	matches "$(<client)" "Bandwidth +: [0-9.]*[1-9]"
	lacks -i 'error|fail' server client
	stop_dapltest
	adapter_carried $((100 * 65536))
}

# dapltest's client knows a server by IP address alone, where ucm needs its LID and QP number.
ucm_serves_and_passes_the_limit_test() {
	start_dapltest verbena0-ucm
	run_client_alone dapltest -T L -D verbena0-ucm -w 2 -m 16
	lacks -i 'error|fail' server client
	contains "$(<client)" "EPs created: 16"
	contains "$(<client)" "recv buffers posted per EP: 16"
}

own_configuration_is_kept() {
	echo 'mine u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "verbena0 1" ""' >dat.conf
	DAT_OVERRIDE=$PWD/dat.conf start_dapltest mine
}

for provider in verbena0-{scm,ucm,cma}; do
	check dtest_pair "$provider"
	check checked dtest_pair "$provider" -W -D
done
for provider in verbena0-{scm,cma}; do
	check checked transactions "$provider"
	check performance "$provider" RW
	check checked performance "$provider" RR
done
check transactions verbena0
check ucm_serves_and_passes_the_limit_test
check own_configuration_is_kept
finish
