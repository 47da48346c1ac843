#!/usr/bin/env bash
# HPCC on four nodes, through Open MPI and UCX.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

the_manuals_example_passes() {
	# shellcheck disable=SC2016 # The quotes are Markdown's.
	sed -n '/^## MPI/,/^## F/p' "$tests/../docs/cluster.md" | sed -n '/^```sh/,/^```/{/^```/!p}' >example
	expect 0 "${as_user[@]}" sh -e example
	contains "$out" Success=1
	contains "$(<hpccoutf.txt)" CommWorldProcs=4
}

a_fallback_on_tcp_is_no_pass() {
	cluster 1 --nodes 4 --require-traffic -- mpirun -H node1,node2,node3,node4 hostname
	equals "$(sort .out | xargs)" "node1 node2 node3 node4"
	contains "$err" "no RDMA data moved"
}

a_power_cut_fails_the_job() {
	cp /usr/share/doc/hpcc/examples/_hpccinf.txt hpccinf.txt
	mpirun -H node1,node2,node3,node4 --mca pml ucx hpcc &
	await has_sent node3 1000000
	verbena fault power off node3
	if wait $!; then
		fail "the job has succeeded"
	fi
	expect 1 grep Success=1 hpccoutf.txt
	await has_no_ranks
}

has_no_ranks() {
	! pgrep -x hpcc
}

check as_it_is the_manuals_example_passes
check as_it_is a_fallback_on_tcp_is_no_pass
check inside "--nodes 4" a_power_cut_fails_the_job
finish
