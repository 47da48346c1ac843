# What the tests of middleware share.
# shellcheck shell=bash
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"

# serve_tcp PORT COMMAND...: like start_server, for a server that listens on a TCP port.
serve_tcp() {
	prepare_server_host
	on_host server "${@:2}" &
	server=$!
	await listens_or_died "$server" "$1"
}

# alone COMMAND...: runs a program that has no partner, with its output in the file "client".
alone() {
	start_agent
	(on_host client "$@") || fail "$1 ended with status $?: $(tail -n 60 client)"
}

# Middleware falls back on TCP or shared memory without a word, so its success alone proves nothing.
adapter_carried() {
	at_least "$(status '.counters | .bytes_sent + .direct_bytes')" "$1"
}

adapter_delivered_messages() {
	at_least "$(status '.counters | .packets_received + .direct_copies')" "$1"
}

# lacks PATTERN FILE...
lacks() {
	! grep -E "$@" || fail "the output has '$1'"
}
