#!/usr/bin/env bash
# Open MPI over UCX, with four ranks. $MPI_PROGRAM is mpi.c, built.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

program=$(realpath "${MPI_PROGRAM:?}")

# mpi TRANSPORTS
mpi() {
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	# Keeps the launcher's own traffic on loopback, and its files with the case's.
	export OMPI_MCA_oob_tcp_if_include=lo TMPDIR=$PWD
	alone mpirun -np 4 --oversubscribe --mca pml ucx --mca osc ucx --mca btl self \
		-x UCX_TLS="$1,self" "$program"
	cat client
	contains "$(<client)" "4 ranks passed"
	lacks 'WARN|ERROR' client
	# The largest all-to-all alone: 256 KiB from each rank to each other.
	adapter_carried $((4 * 3 * 256 * 1024))
}

check mpi rc
check checked mpi rc
check checked mpi ud
finish
