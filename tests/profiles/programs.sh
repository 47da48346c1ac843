#!/usr/bin/env bash
# Stock programs, and the checker, under the built-in profiles.
# shellcheck source=../middleware/common.sh
source "$(dirname "$0")/../middleware/common.sh"

ENFORCED=$(realpath "${ENFORCED:?}")

# describes_itself PROFILE DEVICE LINK_LAYER RATE MAX_SGE MAX_QP_WR MTU
describes_itself() {
	local port=/sys/class/infiniband/$2/ports/1

	start_agent
	expect 0 "$VERBENA" run -- ls /sys/class/infiniband
	expect 0 "$VERBENA" run --profile "$1" -- ibv_devinfo -v -d "$2"
	matches "$out" "max_qp_wr:\s+$6\s.*max_sge:\s+$5\s.*active_mtu:\s+$7 .*link_layer:\s+$3"
	expect 0 "$VERBENA" run --profile "$1" -- \
		sh -c "ls /sys/class/infiniband && cat $port/link_layer $port/rate"
	equals "$out" "$2"$'\n'"$3"$'\n'"$4"
	expect 0 "$VERBENA" run -- ls /sys/class/infiniband
	equals "$out" verbena0
}

# the_checker_blames PROFILE CASE TEXT...
the_checker_blames() {
	local text

	expect 0 "$VERBENA" run --check --profile "$1" -- "$ENFORCED" "$2"
	for text in "${@:3}"; do
		contains "$(tr -s ' \n' ' ' <<<"$err")" "$text"
	done
}

the_checker_blames_no_profile_without_one() {
	expect 0 "$VERBENA" run --check -- "$ENFORCED" queue_sizes
	contains "$err" "max_send_sge is 33"
	[[ $err != *"because profile"* ]]
}

# runs_rping SERVER_PROFILE CLIENT_PROFILE
runs_rping() {
	export VERBENA_PROFILE=$1
	start_server 7174 rping -s -C 5 -S 9000 -V
	VERBENA_PROFILE=$2 run_client rping -c -a "$server_address" -C 5 -S 9000 -V
	adapter_carried $((5 * 2 * 9000))
}

ethernet_needs_no_host_and_leaves_the_default_one_alone() {
	start_agent
	expect 0 "$VERBENA" run -- ibv_devinfo
	expect 0 "$VERBENA" run --profile e810 -- ibv_devinfo -v
	matches "$out" "GID\[  1\]:\s+::ffff:127.0.0.1, RoCE v2"
	VERBENA_PROFILE=e810 on_host default rping -s -C 3 -V &
	"$VERBENA" wait --listen 7174
	expect 0 "$VERBENA" run --profile e810 --host client -- rping -c -a 127.0.0.1 -C 3 -V
	wait $!
	at_least "$(bytes_from ethernet)" 1
}

runs_perftest() {
	export VERBENA_PROFILE=$1
	run_pair "ib_$2" -n 50 -F "${@:3}"
	adapter_delivered_messages 50
	equals "$(status .counters.failed_completions)" 0
}

dapltest_finds_mthca0a() {
	local options=(-D mthca0a -n $(($(free_port) - 1000)))

	export VERBENA_PROFILE=mthca
	start_agent
	on_host server dapltest -T S "${options[@]}" &
	server=$!
	await grep -qs "Service Point Ready - mthca0a" server
	run_client_alone dapltest -T T "${options[@]}" -s 127.0.0.1 -V -i 5 \
		client SR 4096 2 server RW 4096 1 client RR 4096 1 server SR 64 1
	lacks -i 'error|fail' server client
	run_client dapltest -T Q "${options[@]}" -s 127.0.0.1
	adapter_carried $((5 * 4 * 4096))
}

xclient_sends_inline_without_asking() {
	start_server 7471 rdma_xserver -c r
	run_client rdma_xclient -s "$server_address" -c r
	contains "$(<client)" "end 0"
	adapter_carried 16
}

check describes_itself mthca mthca0 InfiniBand "10 Gb/sec (4X SDR)" 27 16384 2048
check describes_itself connectx3 mlx4_0 InfiniBand "56 Gb/sec (4X FDR)" 32 16351 4096
check describes_itself connectx6 mlx5_0 InfiniBand "200 Gb/sec (4X HDR)" 30 32768 4096
check describes_itself e810 irdma0 Ethernet "100 Gb/sec (4X EDR)" 6 8127 1024
check the_checker_blames mthca queue_sizes "[device-limit]" \
	"max_send_sge is 28, but the device's limit is 27, because profile mthca has max_sge = 27"
check the_checker_blames mthca empty_requests "profile mthca has empty_write_fails = yes"
check the_checker_blames mthca path_mtu_and_read_depths "profile mthca has active_mtu = 2048" \
	"profile mthca has max_qp_rd_atom = 4"
check the_checker_blames e810 path_mtu_and_read_depths "profile e810 has link_layer = Ethernet"
check the_checker_blames e810 atomics "profile e810 has atomics = no"
check the_checker_blames e810 srq_sizes "no SRQs, because profile e810 has max_srq = 0"
check the_checker_blames_no_profile_without_one
check runs_rping mthca connectx6
check runs_rping connectx3 mthca
check runs_rping e810 e810
check ethernet_needs_no_host_and_leaves_the_default_one_alone
check runs_perftest mthca read_bw
check runs_perftest connectx3 send_lat
check runs_perftest connectx6 write_lat
check runs_perftest e810 send_bw
check dapltest_finds_mthca0a
check xclient_sends_inline_without_asking
finish
