#!/usr/bin/env bash
# Stock clients, under the card's profile $CARD. If $MPI_PROGRAM, which is mpi.c built, is set, then
# all of them, the middleware and pyverbs' tests.
# shellcheck source=../middleware/common.sh
source "$(dirname "$0")/../middleware/common.sh"

card=${CARD:?}
here=$(realpath "$(dirname "$0")")
device=$("$VERBENA" profiles "$card" | sed -n 's/^device = //p')

# Only there do the machine's own addresses lead to the adapter.
default_host=default
[[ $card != e810 ]] || default_host=ethernet

has() {
	! "$VERBENA" profiles "$card" | grep -qE "^$1 = (no|0)$"
}

# Whoever runs the tests need not have raised `ulimit -l`.
on_card() {
	printf '[profile]\nversion = 1\nbase = %s\nmemlock = no\n' "$card" >card.ini
	export VERBENA_PROFILE=$PWD/card.ini
	"$@"
	equals "$(status .counters.failed_completions)" "${failures:-0}"
}

pingpong() {
	local gid=()

	[[ $card != e810 ]] || gid=(-g 1)
	run_pair "ibv_$1_pingpong" -n 50 "${gid[@]}" "${@:2}"
	adapter_delivered_messages 100
}

perftest() {
	run_pair "ib_$1" -n 50 -F "${@:2}"
	adapter_delivered_messages 50
}

# by_cm PORT SERVER_OPTIONS CLIENT_OPTIONS PROGRAM...: the client's options end with one for a host.
by_cm() {
	# shellcheck disable=SC2086
	start_server "$1" "${@:4}" $2
	# shellcheck disable=SC2086
	run_client "${@:4}" $3 "$server_address"
	adapter_delivered_messages 2
}

libfabric() {
	local port shared_host=$default_host command=(fi_pingpong -p verbs -e "$1" -S 1000 -I 10 -c)

	# rxm makes a CQ for this many peers, and an InfiniHost has none for the usual 1,024.
	[[ $card != mthca ]] || export FI_UNIVERSE_SIZE=16
	port=$(free_port)
	serve_tcp "$port" "${command[@]}" -B "$port"
	run_client "${command[@]}" -P "$port" 127.0.0.1
	adapter_carried 20000
}

qperf_job() {
	local port

	port=$(free_port)
	serve_tcp "$port" qperf --listen_port "$port"
	run_client_alone qperf --listen_port "$port" --time 1 --use_cm 1 "$server_address" "$1"
	lacks -i 'fail|error' server client
	adapter_delivered_messages 2
	# It ends a test with requests in flight.
	failures=$(status .counters.failed_completions)
}

fio_job() {
	local job=(fio --ioengine=rdma --port=7100 --bs=64k --size=1m --name=job)

	start_server 7100 "${job[@]}" --rw=read --iodepth=128
	run_client "${job[@]}" --rw=write --iodepth=4 --hostname="$server_address" --verb=write
	adapter_carried $((1024 * 1024))
	failures=$(status .counters.failed_completions)
}

dapl() {
	local command=(dtest -b 4096 -B 10 -W -D -P "$device-$1")

	# Its ports are fixed, so other runs must wait.
	exec 9<"$(command -v dtest)"
	flock 9
	serve_tcp 15828 "${command[@]}"
	run_client "${command[@]}" -h 127.0.0.1
	contains "$(<client)" PASSED
	adapter_carried $((10 * 4096))
	failures=$(status .counters.failed_completions)
}

mpi() {
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_oob_tcp_if_include=lo TMPDIR=$PWD
	alone mpirun -np 4 --oversubscribe --mca pml ucx --mca osc ucx --mca btl self \
		-x UCX_TLS="$1,self" "$MPI_PROGRAM"
	contains "$(<client)" "4 ranks passed"
	adapter_carried $((4 * 3 * 256 * 1024))
}

pyverbs() {
	local shared_host=$default_host

	cp -r /usr/share/doc/rdma-core/tests tests
	gunzip tests/*.gz
	rm tests/test_{mlx5,efa,cuda}*.py
	start_agent
	(on_host client /usr/bin/python3 -W ignore "$here/../middleware/pyverbs-runner.py") || true
	matches "$(<client)" "Ran [0-9]+ tests"
	at_least "$(grep -c '^passed' outcomes)" 60
	equals "$(awk '/^(ERROR|FAIL): / { print $2 }' client | sort -u | xargs)" \
		"$(awk -v card="$card" '!/^#/ && $2 ~ card { print $1 }' "$here/pyverbs-failures.txt" | sort | xargs)"
	failures=$(status .counters.failed_completions)
}

check on_card pingpong rc -e
check on_card pingpong ud
check on_card perftest write_bw
check on_card by_cm 7174 -s "-c -a" rping -C 5 -V
if [[ ! ${MPI_PROGRAM-} ]]; then
	finish
	exit
fi

! has uc || check on_card pingpong uc
! has max_srq || check on_card pingpong srq
! has xrc || check on_card perftest send_bw -c XRC
for test in send_bw send_lat write_lat read_bw; do
	check on_card perftest $test
done
check on_card perftest send_lat -c UD
! has atomics || check on_card perftest atomic_bw
check on_card by_cm 7471 "" -s ucmatose -c 2
check on_card by_cm 7174 "" -s udaddy
check on_card by_cm 7471 "" -s rstream -S 10000 -C 5 -I 2 -T v
check on_card qperf_job rc_bw
check on_card fio_job
check on_card dapl cma
[[ $card == e810 ]] || check on_card dapl scm
for endpoint in msg rdm dgram; do
	check on_card libfabric $endpoint
done
check on_card mpi ud
# UCX has no RC without an SRQ.
! has max_srq || check on_card mpi rc
check on_card pyverbs
finish
