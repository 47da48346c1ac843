#!/usr/bin/env bash
# The MPI libraries that `newest` has installed beside $NEWEST_PREFIX, with no options, on a card.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

sources=$(realpath "$(dirname "$0")/../..")
# As on the card, UCX needs more locked memory than the usual limit, which few users can raise.
printf '[profile]\nversion = 1\nbase = connectx6\nmemlock = no\n' >"$VERBENA_DIR/.card.ini"
export VERBENA_PROFILE=$VERBENA_DIR/.card.ini OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# build PACKAGE: mpi.c, as the file "program". The package's own mpicc wants conda's compiler.
build() {
	prefix=${NEWEST_PREFIX:?}-$1
	cc -O1 -I"$prefix/include" -I"$sources/src" "$sources/tests/middleware/mpi.c" -o program \
		-L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lmpi
	export TMPDIR=$PWD
}

open_mpi_chooses_ucx() {
	build openmpi
	OMPI_MCA_pml_base_verbose=10 alone "$prefix/bin/mpiexec" -n 2 --oversubscribe ./program
	contains "$(<client)" "component ucx selected"
	contains "$(<client)" "2 ranks passed"
}

# on_two_nodes PACKAGE HOSTS_OPTION: only there does it prefer the adapter to shared memory.
on_two_nodes() {
	build "$1"
	expect 0 "$VERBENA" cluster --nodes 2 --require-traffic -- sh -c \
		"$prefix/bin/mpiexec -n 2 $2 node1,node2 $PWD/program && $VERBENA status --json >status"
	contains "$out" "2 ranks passed"
	at_least "$(jq '.counters | .bytes_sent + .direct_bytes' status)" $((2 * 256 * 1024))
}

puts_and_gets_pass_the_default_fence() {
	local port

	port=$(free_port)
	export UCX_TLS=rc
	serve_tcp "$port" ucx_perftest -p "$port"
	run_client ucx_perftest 127.0.0.1 -p "$port" -t "$1" -s 65536 -n 100 -w 1
	adapter_carried $((100 * 65536))
}

# Like every card but mlx5's, the default device does not answer UCX's fence.
the_status_names_the_setting() {
	local port

	port=$(free_port)
	export VERBENA_PROFILE=default UCX_TLS=rc
	serve_tcp "$port" ucx_perftest -p "$port"
	on_host client ucx_perftest 127.0.0.1 -p "$port" -t ucp_put_bw -n 100 -w 1 &
	await status_names_the_setting
}

status_names_the_setting() {
	[[ $(status '.problems[].text') == *UCX_FENCE_MODE=weak* ]]
}

check puts_and_gets_pass_the_default_fence ucp_put_bw
check puts_and_gets_pass_the_default_fence ucp_get
check open_mpi_chooses_ucx
check on_two_nodes openmpi -H
check on_two_nodes mpich -hosts
check the_status_names_the_setting
finish
