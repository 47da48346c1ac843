#!/usr/bin/env bash
# Stock programs pass under lazy, and under packet faults. This runs some cases of other suites so.
# $BUILD is the build directory.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

tests=$(realpath "$(dirname "$0")/..")
MPI_PROGRAM=$(realpath "${BUILD:?}/tests/middleware/mpi")
export MPI_PROGRAM

# under lazy|storm SCRIPT CASE
under() {
	local spec=lazy

	[[ $1 == lazy ]] || spec=drop=0.2%,reorder=1%,duplicate=1%,corrupt=0.1%,delay=20us
	expect 0 "$tests/with-fabric" env VERBENA_FAULT=$spec VERBENA_SEED="${VERBENA_TEST_SEED:-1}" \
		"$tests/$2.sh" "$3"
	equals "$out" "ok 1 - $3"$'\n1..1'
}

for way in lazy storm; do
	check under $way clients/ibverbs-utils "checked pingpong srq -e"
	check under $way clients/perftest "checked perftest read_lat -n 100"
	check under $way clients/rdmacm-utils "checked runs_rping"
	check under $way middleware/libfabric "checked pingpong rdm 64"
	check under $way middleware/ucx "checked perftest ud tag_bw 65536"
done
check under lazy middleware/mpi "mpi rc"
finish
