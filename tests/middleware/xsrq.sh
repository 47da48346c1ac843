#!/usr/bin/env bash
# ibv_xsrq_pingpong, which sends over XRC to shared receive queues.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# xsrq_pingpong [OPTION...]
xsrq_pingpong() {
	run_pair ibv_xsrq_pingpong -n 200 -s 4096 "$@"
	contains "$(<server)" success
	contains "$(<client)" success
	at_least "$(bytes_from server)" $((200 * 4096))
	at_least "$(bytes_from client)" $((200 * 4096))
}

check xsrq_pingpong
check checked xsrq_pingpong -e
finish
