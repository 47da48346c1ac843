#!/usr/bin/env bash
# Real registration caches, each with its own way of hearing of free(). $CACHE_PROGRAM is cache.c,
# built.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

program=$(realpath "${CACHE_PROGRAM:?}")
over_ucx=(--mca pml ucx --mca btl self -x "UCX_TLS=rc,self")
over_libfabric=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm'
	--mca btl self)

run_ranks() {
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_oob_tcp_if_include=lo TMPDIR=$PWD
	alone mpirun -np 2 --oversubscribe "$@"
	adapter_carried $((20 * 4 << 20))
}

stays_fresh() {
	run_ranks "$@" "$program"
	matches "$(<client)" "(^|[^0-9])0 of 20 rounds were stale"
}

ucx_with_its_own_hooks() {
	stays_fresh "${over_ucx[@]}" --mca opal_common_ucx_opal_mem_hooks 0
}

ucx_with_the_hooks_of_open_mpi() {
	stays_fresh "${over_ucx[@]}" --mca opal_common_ucx_opal_mem_hooks 1
}

# libfabric_with MONITOR: Open MPI would put its own hooks in the place of that.
libfabric_with() {
	stays_fresh "${over_libfabric[@]}" --mca memory ^patcher -x FI_MR_CACHE_MONITOR="$1"
}

ucx_without_invalidation_is_stale_and_told_why() {
	export VERBENA_CHECK=on VERBENA_REPORT=$PWD/findings
	run_ranks "${over_ucx[@]}" --mca opal_common_ucx_opal_mem_hooks 0 \
		-x UCX_MEM_MMAP_HOOK_MODE=none "$program" unwatched
	matches "$(<client)" "(^|[^0-9])[1-9][0-9]? of 20 rounds were stale"
	contains "$(<client)" "still has the pages that munmap() took"
	contains "$(<client)" "still has the pages that brk() took"
	contains "$(jq -c 'select(.rule == "mr-unmapped") | [.stacks[]?.label]' findings)" \
		'["posted","given up","registered"]'
}

check checked ucx_with_its_own_hooks
check checked ucx_with_the_hooks_of_open_mpi
check checked libfabric_with memhooks
check checked libfabric_with userfaultfd
check ucx_without_invalidation_is_stale_and_told_why
finish
