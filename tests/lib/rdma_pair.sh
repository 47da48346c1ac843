# Programs that come as a server and a client, and meet through the connection manager. Source
# tap.sh and pair.sh first.
# shellcheck shell=bash

server_address=127.1.0.1

# Starts the agent, and gives the host "server" its address. An idle host keeps none, so on_host
# names it each time.
prepare_server_host() {
	start_agent
	server_host=server=$server_address
	"$VERBENA" run --host "$server_host" -- ibv_devinfo >/dev/null
}

# Starts the agent, and a server on the host "server". Sets $server to its pid.
# start_server PORT COMMAND...
start_server() {
	prepare_server_host
	on_host server "${@:2}" &
	server=$!
	await rdma_listens_or_died "$server" "$1"
}

# rdma_listens_or_died PID PORT
rdma_listens_or_died() {
	"$VERBENA" wait --listen "$2" --timeout 1 2>/dev/null || ! kill -0 "$1" 2>/dev/null
}

# run_client COMMAND...: on the host "client". Both it and the server must succeed.
run_client() {
	on_host client "$@" &
	await_pair "$server" $!
}

# run_client_alone COMMAND...: for a server that never ends.
run_client_alone() {
	(on_host client "$@") || fail "the client ended with status $?: $(tail -n 40 server client)"
	kill -0 "$server" || fail "the server has ended: $(<server)"
}
