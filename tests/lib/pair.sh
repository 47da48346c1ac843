# Stock programs that come as a server and a client, and meet on a TCP port. Source tap.sh first.
# shellcheck shell=bash

# Below the range of ephemeral ports, so that no outgoing connection takes it meanwhile.
free_port() {
	local port

	while port=$((10000 + SRANDOM % 22000)) && [[ $(ss -Htan "sport = :$port") ]]; do :; done
	echo "$port"
}

# listens_or_died PID PORT
listens_or_died() {
	[[ $(ss -Htln "sport = :$2") ]] || ! kill -0 "$1" 2>/dev/null
}

# on_host HOST COMMAND...: becomes COMMAND, with its output in the file HOST. Run it with '&'.
# If $shared_host is set, every program runs on that host instead.
on_host() {
	local host=$1

	[[ $host != server ]] || host=${server_host:-server}
	exec >"$1" 2>&1
	exec timeout "$TIME_LIMIT_S" "$VERBENA" run --host "${shared_host:-$host}" -- "${@:2}"
}

# await_pair SERVER_PID CLIENT_PID: fails as soon as one does, and shows what both printed.
await_pair() {
	local status=0

	wait "$2" && wait "$1" || status=$?
	tail -n 40 server client
	((status == 0)) || fail "one side ended with status $status"
}

# run_pair PROGRAM [OPTION...]: for a program that takes "-p PORT", and as a client an address.
# The two sides are the hosts "server" and "client", and the files of those names get their output.
run_pair() {
	local port server

	port=$(free_port)
	start_agent
	on_host server "$@" -p "$port" &
	server=$!
	await listens_or_died "$server" "$port"
	on_host client "$@" -p "$port" 127.0.0.1 &
	await_pair "$server" $!
}

# bytes_from HOST: what the adapter carried out of it, or copied directly at its request.
bytes_from() {
	status ".hosts[] | select(.name == \"$1\").counters | .bytes_sent + .direct_bytes"
}
