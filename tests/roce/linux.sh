#!/usr/bin/env bash
# Stock programs against Linux's Soft-RoCE, in one virtual machine that a tap joins to us.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=network.sh
source "$(dirname "$0")/network.sh"

rxe_vm=$(realpath "$(dirname "$0")/rxe-vm")
declare -A address_of=([linux]=192.0.2.1 [verbena]=192.0.2.2)
shell_port=7000

command -v qemu-system-x86_64 >/dev/null || skip_script "no QEMU"
[[ ${IN_OWN_NETWORK-} ]] || "$rxe_vm" --prepare || skip_script "no kernel for the virtual machine"
enter_own_network "$@"
ip tuntap add tap0 mode tap || skip_script "no tap device"
ip address add "${address_of[verbena]}/24" dev tap0
ip link set tap0 up

# in_linux COMMAND...: has its output, and succeeds if it does.
in_linux() {
	local shell line status=

	exec {shell}<>"/dev/tcp/${address_of[linux]}/$shell_port"
	echo "timeout $TIME_LIMIT_S ${*@Q} 2>&1 </dev/null; s=\$?; echo; echo status \$s; exit" >&"$shell"
	while IFS= read -r -u "$shell" line; do
		echo "$line"
		status=$line
	done
	exec {shell}<&-
	[[ $status == "status 0" ]]
}

has_booted() {
	kill -0 "$vm" 2>/dev/null || fail "the virtual machine has failed: $(<"$VERBENA_DIR/.vm")"
	grep -qs booted "$VERBENA_DIR/.vm" && (in_linux true) &>/dev/null
}

mkdir "$VERBENA_DIR/.guest"
(cd "$VERBENA_DIR/.guest" && exec "$rxe_vm" --timeout 900 --tap tap0 --addr "${address_of[linux]}/24" -- \
	bash -c "echo booted; busybox nc -ll -p $shell_port -e /bin/sh") >"$VERBENA_DIR/.vm" 2>&1 &
vm=$!
trap 'kill "$vm"' EXIT
TIME_LIMIT_S=400 await has_booted

# on linux|verbena FILE COMMAND...: run it with '&'.
on() {
	exec >"$2" 2>&1
	if [[ $1 == linux ]]; then
		# shellcheck disable=SC2086 # The options are split into words.
		in_linux "${@:3}" ${linux_options-}
	else
		exec timeout "$TIME_LIMIT_S" "${unprivileged[@]}" "$VERBENA" run --fabric wire \
			--roce "${address_of[verbena]}" -- "${@:3}"
	fi
}

other_side() {
	[[ $1 == linux ]] && echo verbena || echo linux
}

# meet_by_tcp SERVING_SIDE PROGRAM [OPTION...]
meet_by_tcp() {
	local port=$((10000 + tap_count)) server

	on "$1" server "${@:2}" -p "$port" &
	server=$!
	if [[ $1 == linux ]]; then
		in_linux sh -c "until grep -qi ':$(printf %04x "$port") .* 0A ' /proc/net/tcp*; do sleep 0.05; done"
	else
		await listens_or_died "$server" "$port"
	fi
	on "$(other_side "$1")" client "${@:2}" -p "$port" "${address_of[$1]}" &
	await_pair "$server" $!
}

# meet_by_cm SERVING_SIDE PORT 'SERVER COMMAND' 'CLIENT COMMAND'
# shellcheck disable=SC2086 # The commands are split into words.
meet_by_cm() {
	local port=$2 server

	on "$1" server $3 &
	server=$!
	if [[ $1 == linux ]]; then
		in_linux sh -c "until rdma resource show cm_id | grep -q 'LISTEN.*:$port'; do sleep 0.05; done"
	else
		"$VERBENA" wait --fabric wire --listen "$port" --timeout "$TIME_LIMIT_S"
	fi
	on "$(other_side "$1")" client $4 &
	await_pair "$server" $!
}

runs_rping() {
	local shared="-a ${address_of[$1]} -C 5 -S 50000 -V"

	meet_by_cm "$1" 7174 "rping -s $shared" "rping -c $shared -v"
	equals "$(grep -c '^ping data' client)" 5
}

runs_cm_example() {
	meet_by_cm "$1" "$3" "$2 -b ${address_of[$1]}" "$2 -s ${address_of[$1]}"
	contains "$(<client)" "return status 0"
}

# runs_mckey RECEIVING_SIDE
runs_mckey() {
	local sender server

	sender=$(other_side "$1")
	on "$1" server stdbuf -oL mckey -m 239.1.2.3 -b "${address_of[$1]}" &
	server=$!
	await grep -qs 'mckey: joined' server
	on "$sender" client mckey -m 239.1.2.3 -b "${address_of[$sender]}" -s &
	await_pair "$server" $!
	contains "$(<server)" "data transfers complete"
}

runs_pingpong() {
	meet_by_tcp "$1" "ibv_$2_pingpong" -g 1 -n 50 -s "$3" -c
	contains "$(<client)" "50 iters"
	[[ $(cat client server) != *invalid* ]] || fail "the data is wrong"
}

# Soft-RoCE can lose its place in a long message after an ACK timeout (docs/roce.md), so on a busy
# machine it must have none: 22 stands for 17 seconds.
runs_perftest() {
	linux_options='-u 22' meet_by_tcp "$@" -x 1 -F -n 20
	matches "$(<client)" $'\n +[0-9]+ +20 '
}

for server in linux verbena; do
	check runs_rping "$server"
	check runs_cm_example "$server" ucmatose 7471
	check runs_cm_example "$server" udaddy 7174
	check runs_mckey "$server"
	check runs_pingpong "$server" rc 5001
	check runs_pingpong "$server" uc 5001
	check runs_pingpong "$server" ud 1001
	for operation in send write read atomic; do
		check runs_perftest "$server" "ib_${operation}_bw"
	done
done
finish
