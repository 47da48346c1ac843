#!/usr/bin/env bash
# fio's rdma engine.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# rdma_job VERB
rdma_job() {
	local job=(fio --ioengine=rdma --port=7100 --bs=64k --size=8m --name=job)

	# fio asks for no RNR retries, so the server posts a receive for every block at the start.
	start_server 7100 "${job[@]}" --rw=read --iodepth=128
	run_client "${job[@]}" --rw=write --iodepth=4 --hostname="$server_address" --verb="$1"
	matches "$(<client)" "err= 0.*io=8192KiB"
	adapter_carried $((8 * 1024 * 1024))
}

check rdma_job write
check checked rdma_job read
check checked rdma_job send
finish
