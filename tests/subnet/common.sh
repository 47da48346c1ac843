# What the tests of the subnet share. Source tap.sh and pair.sh first.
# shellcheck shell=bash disable=SC2154 # tap.sh sets out and err.

port_files=/sys/class/infiniband/verbena0/ports/1

# at HOST COMMAND...: must succeed, and leaves its output in $out and $err.
at() {
	expect 0 "$VERBENA" run --host "$1" -- "${@:2}"
}

# port_file HOST NAME
port_file() {
	"$VERBENA" run --host "$1" -- cat "$port_files/$2"
}

# port_file_is HOST NAME TEXT
port_file_is() {
	[[ $(port_file "$1" "$2") == "$3" ]]
}

lid_of() {
	echo $(($(port_file "$1" lid)))
}

# As sixteen digits.
guid_of() {
	port_file "$1" ../../node_guid | tr -d :
}

# add_hosts HOST...: they take the switches' ports in this order.
add_hosts() {
	local host

	for host in "$@"; do
		port_file "$host" lid >/dev/null
	done
}

# field NAME: its value in $out, which has lines like "NAME:....value".
field() {
	sed -n "s/^[[:space:]]*$1:\?\.\.*//p" <<<"$out"
}

# lines PATTERN: how many lines of $out have it.
lines() {
	grep -c -- "$1" <<<"$out" || true
}

# subnet_is_up [TIMES]
subnet_is_up() {
	kill -0 "$opensm" || fail "OpenSM has ended: $(cat opensm.*)"
	(($(grep -cs "SUBNET UP" opensm.log || true) + 0 >= ${1:-1}))
}

# start_opensm HOST [OPTION...]: returns when the subnet is up. Sets $opensm to its pid.
start_opensm() {
	: >opensm.log
	"$VERBENA" run --host "$1" -- opensm -f "$PWD/opensm.log" -d 2 "${@:2}" >opensm.out 2>&1 &
	opensm=$!
	await subnet_is_up
}

# Also checks that it has had nothing to complain about. That comes first, because once it has been
# signalled it logs an error for each MAD that it was about to send.
stop_opensm() {
	equals "$(grep -E 'ERR [0-9A-F]{4}|Errors during' opensm.log opensm.out || true)" ""
	kill "$opensm"
	wait "$opensm"
}

# managed_by built-in|opensm FUNCTION [ARGUMENT...]: with hosts a, b and c, whose LIDs are in $a, $b
# and $c. OpenSM runs on c. $manager is the LID of the subnet manager.
# shellcheck disable=SC2034
managed_by() {
	start_agent
	add_hosts a b c
	a=$(lid_of a) b=$(lid_of b) c=$(lid_of c) manager=1
	if [[ $1 == opensm ]]; then
		start_opensm c
		manager=$c
	fi
	"${@:2}"
	[[ $1 != opensm ]] || stop_opensm
}

# ping_pongs SERVER_HOST CLIENT_HOST STATUS [OPTION...]: ibv_rc_pingpong's client ends with STATUS.
ping_pongs() {
	local port server

	port=$(free_port)
	on_host "$1" ibv_rc_pingpong -p "$port" -n 10 "${@:4}" &
	server=$!
	await listens_or_died "$server" "$port"
	expect "$3" "$VERBENA" run --host "$2" -- ibv_rc_pingpong -p "$port" -n 10 "${@:4}" 127.0.0.1
	if (($3 == 0)); then
		wait "$server"
	else
		contains "$err" "transport retry counter exceeded"
		kill "$server" 2>/dev/null || true
	fi
}

# carries_more HOST: waits until it has sent more than by now.
carries_more() {
	local before

	before=$(bytes_from "$1")
	await has_sent_over "$1" "$before"
}

has_sent_over() {
	(($(bytes_from "$1") > $2))
}

# start_stream SERVER_HOST CLIENT_HOST: a connection that stays busy. Sets $server and $client.
# shellcheck disable=SC2034
start_stream() {
	local port

	port=$(free_port)
	on_host "$1" ibv_rc_pingpong -e -p "$port" -n 2000000000 &
	server=$!
	await listens_or_died "$server" "$port"
	on_host "$2" ibv_rc_pingpong -e -p "$port" -n 2000000000 127.0.0.1 &
	client=$!
	carries_more "$2"
}

# gid_of HOST: as the tools print it.
gid_of() {
	"$VERBENA" run --host "$1" -- ibaddr -g | awk '{ print $2 }'
}
