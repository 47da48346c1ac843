#!/usr/bin/env bash
# The recipes' compose.yaml. Each service has PID, mount, network, IPC and UTS namespaces of its
# own, and no capability. They share a bridge and one volume.
# shellcheck disable=SC2016 # The dollars in single quotes are for a container's shell.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=../roce/network.sh
source "$(dirname "$0")/../roce/network.sh"

enter_own_network "$@"
declare -A addresses=([agent]=10.9.0.2 [server]=10.9.0.3 [client]=10.9.0.4)
compose=$(recipe "Two containers" | yaml_to_json)

# service NAME FILTER: "$$" is how that file writes a dollar.
service() {
	jq -r ".services.$1 | $2" <<<"${compose//'$$'/$}"
}

# container SERVICE SCRIPT: becomes that. The volume is on /mnt, since / is not ours to change.
container() {
	local volume

	volume=$(service "$1" '.volumes[0]')
	equals "$(service "$1" .environment.VERBENA_DIR)" "${volume#*:}"
	mkdir -p "${volume%:*}"
	exec unshare --pid --kill-child --mount-proc --net --ipc --uts bash -ec '
		touch "$1.started"
		until ip link show eth0 &>/dev/null; do sleep 0.01; done
		ip address add "$2/24" dev eth0
		ip link set eth0 up
		ip link set lo up
		hostname "$1"
		mount --bind hosts /etc/hosts
		mount --bind "$3" /mnt
		mount -t tmpfs none /dev/shm
		VERBENA_DIR=/mnt exec "${@:4}"' - "$1" "${addresses[$1]}" "${volume%:*}" \
		"${unprivileged[@]}" timeout "$TIME_LIMIT_S" sh -c "$2" >"$1.log" 2>&1
}

# start SERVICE [SCRIPT]: the default is its command. Leaves the process in $!.
start() {
	container "$1" "${2:-$(service "$1" '.command | @sh')}" &
	await test -e "$1.started"
	ip link add "$1$tap_count" master bridge up type veth peer name eth0 netns $!
}

is_healthy() {
	VERBENA_DIR=$PWD/fabric sh -c "$(service "$1" .healthcheck.test)"
}

start_fabric() {
	PATH=$(dirname "$VERBENA"):$PATH
	for name in "${!addresses[@]}"; do
		echo "${addresses[$name]} $name"
	done >hosts
	ip link delete bridge 2>/dev/null || true
	ip link add name bridge up type bridge
	trap 'tail ./*.log; VERBENA_DIR=$PWD/fabric verbena down; end_jobs' EXIT
	start agent
	await is_healthy agent
}

hosts_have_sent() {
	equals "$(VERBENA_DIR=$PWD/fabric status "[.hosts[] | select(.counters.bytes_sent >= $1) |
		.name] | sort | join(\" \")")" "client server"
}

rdma_cm_connects_by_the_name_of_a_service() {
	start_fabric
	start server
	server=$!
	start client
	wait $!
	wait "$server"
	contains "$(<client.log)" "ping data: rdma-ping-9"
	hosts_have_sent 100
}

# verbs_cross COMMAND: for a program that meets its server over TCP.
verbs_cross() {
	start_fabric
	start server "verbena run --host server -- $1"
	server=$!
	await grep -q ':4853 0*:0000 0A' "/proc/$server/net/tcp"{,6} -s
	start client "verbena run --host client -- $1 server"
	wait $!
	wait "$server"
}

sends_arrive() {
	verbs_cross "ibv_rc_pingpong -c -e -n 100"
	hosts_have_sent $((100 * 4096))
}

# Within one PID namespace, these would be direct copies.
writes_reach_a_peer_that_spins_on_its_memory() {
	verbs_cross "ib_write_lat -F -s 64 -n 20"
	hosts_have_sent $((20 * 64))
	equals "$(VERBENA_DIR=$PWD/fabric status .counters.direct_copies)" 0
}

unshare --pid --fork --mount-proc true 2>/dev/null || skip_script "no PID namespaces"
ip link add name bridge type bridge 2>/dev/null || skip_script "no bridges"
check rdma_cm_connects_by_the_name_of_a_service
check sends_arrive
check writes_reach_a_peer_that_spins_on_its_memory
finish
