#!/usr/bin/env bash
# Stock programs that choose among devices and ports. $MPI_PROGRAM is middleware/mpi.c, built.
# shellcheck source=../middleware/common.sh
source "$(dirname "$0")/../middleware/common.sh"
# shellcheck source=../subnet/common.sh
source "$(dirname "$0")/../subnet/common.sh"

export VERBENA_DEVICES=2
here=$(realpath "$(dirname "$0")")
mpi_program=$(realpath "${MPI_PROGRAM:?}")

# sent_by HOST DEVICE [PORT]
sent_by() {
	status ".hosts[] | select(.name == \"$1\").ports[] |
		select(.device == \"$2\" and .port == ${3:-1}).counters | .bytes_sent + .direct_bytes"
}

perftest_between_two_devices() {
	local port command=(ib_write_bw -F -n 100 -s 65536)

	port=$(free_port)
	shared_host=default
	serve_tcp "$port" "${command[@]}" -p "$port" -d verbena0
	run_client "${command[@]}" -p "$port" -d verbena1 127.0.0.1
	at_least "$(sent_by default verbena1)" $((100 * 65536))
	at_least 65536 "$(sent_by default verbena0)"
}

perftest_on_both_ports() {
	export VERBENA_PROFILE=mthca VERBENA_DEVICES=1
	run_pair ib_write_bw -F -n 100 -s 65536 --dualport -q 2
	at_least "$(sent_by client mthca0 1)" $((100 * 65536))
	at_least "$(sent_by client mthca0 2)" $((100 * 65536))
}

rping_on_the_device_of_an_address() {
	shared_host=default
	export VERBENA_PROFILE=$1
	start_server 7174 rping -s -V -C 10 -S 4096
	run_client rping -c -V -C 10 -S 4096 -a 127.100.1.1
	at_least "$(status '[.hosts[].ports[1].counters | .bytes_sent + .direct_bytes] | add')" 40960
	equals "$(status '[.hosts[].ports[0].counters.bytes_sent] | add')" 0
}

# The first device of this node is down.
rping_at_localhost_takes_a_port_that_works() {
	shared_host=default
	export VERBENA_PROFILE=$here/node.ini VERBENA_DEVICES=
	start_server 7174 rping -s -V -C 10 -S 4096
	run_client rping -c -V -C 10 -S 4096 -a 127.0.0.1
	at_least "$(sent_by default mlx5_1)" 1
}

ucx_stripes_over_two_rails() {
	local port

	port=$(free_port)
	export UCX_TLS=rc UCX_MAX_RNDV_RAILS=2 VERBENA_PROFILE=connectx6
	serve_tcp "$port" ucx_perftest -p "$port"
	run_client ucx_perftest 127.0.0.1 -p "$port" -t tag_bw -s 1048576 -n 20 -w 1
	lacks 'WARN|ERROR' server client
	for device in mlx5_0 mlx5_1; do
		at_least $(($(sent_by server $device) + $(sent_by client $device))) $((5 * 1048576))
	done
}

open_mpi_takes_the_device_that_is_named() {
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_oob_tcp_if_include=lo TMPDIR=$PWD
	alone mpirun -np 2 --oversubscribe --mca pml ucx --mca osc ucx --mca btl self \
		-x UCX_TLS=rc,self -x UCX_NET_DEVICES=verbena1:1 "$mpi_program"
	contains "$(<client)" "2 ranks passed"
	at_least "$(sent_by client verbena1)" $((256 * 1024))
	equals "$(sent_by client verbena0)" 0
}

libfabric_takes_the_device_that_is_named() {
	local port command=(fi_pingpong -p verbs -e "$1" -d "$2" -S 1024 -I 20 -c)

	port=$(free_port)
	shared_host=default
	serve_tcp "$port" "${command[@]}" -B "$port"
	run_client "${command[@]}" -P "$port" 127.0.0.1
	at_least "$(sent_by default verbena1)" $((2 * 20 * 1024))
	equals "$(sent_by default verbena0)" 0
}

the_next_agent_knows_every_port() {
	local before ports='[.hosts[].ports[] | [.device, .lid, .address, .state]] | tostring'

	export VERBENA_PROFILE=$here/node.ini VERBENA_DEVICES=
	shared_host=default
	start_server 7174 rping -s -V -C 10 -a 127.100.2.2
	"$VERBENA" fault address move default:mlx4_0:2
	before=$(status "$ports")
	kill -KILL "$agent"
	run_client rping -c -V -C 10 -a 127.100.2.2
	equals "$(status "$ports")" "$before"
	equals "$("$VERBENA" fault)" "address move default:mlx4_0:2 127.100.2.2"
}

the_subnet_has_every_port() {
	local lid

	export VERBENA_PROFILE=mthca
	start_agent
	at a ibv_devinfo
	[[ $1 == built-in ]] || start_opensm b -g "0x$("$VERBENA" run --host b -- \
		cut -d : -f 5- /sys/class/infiniband/mthca1/ports/2/gids/0 | tr -d :)"
	at a ibhosts -C mthca1 -P 2
	equals "$(lines 'ports 2 "a mthca[01]"')" 2
	at a iblinkinfo --line --cas-only
	equals "$(lines '"[[:space:]]*a mthca[01]".*Active')" 4
	at a cat /sys/class/infiniband/mthca1/ports/2/lid
	lid=$((out))
	at a smpquery portinfo "$lid" 2
	equals "$(field Lid) $(field LocalPort)" "$lid 2"
	at a saquery NR "$lid"
	equals "$(field port_num) $(field NodeDescription)" "2 a mthca1"
	at a perfquery "$lid" 2
	[[ $1 == built-in ]] || stop_opensm
}

check checked perftest_between_two_devices
check perftest_on_both_ports
check checked rping_on_the_device_of_an_address default
check rping_on_the_device_of_an_address connectx6-roce
check rping_at_localhost_takes_a_port_that_works
check ucx_stripes_over_two_rails
check open_mpi_takes_the_device_that_is_named
check libfabric_takes_the_device_that_is_named dgram verbena1-dgram
check libfabric_takes_the_device_that_is_named msg verbena1
check libfabric_takes_the_device_that_is_named rdm verbena1
check the_next_agent_knows_every_port
check the_subnet_has_every_port built-in
check the_subnet_has_every_port opensm
finish
