#!/usr/bin/env bash
# A Ceph monitor and two OSDs that speak only RDMA, and `rados bench` on a pool that they replicate.
# shellcheck source=unprivileged.sh
source "$(dirname "$0")/unprivileged.sh"

fsid=7662656e-6100-4000-8000-000000000001
monitor='[v2:127.0.0.1:13300]'

write_configuration() {
	export CEPH_CONF=$PWD/ceph.conf
	cat >"$CEPH_CONF" <<-END
		[global]
		ms_type = async+rdma
		ms_async_rdma_device_name = verbena0
		ms_async_rdma_buffer_size = 32768
		ms_async_rdma_send_buffers = 256
		ms_async_rdma_receive_buffers = 1024
		ms_async_rdma_receive_queue_len = 256
		ms_async_rdma_polling_us = 0
		ms_bind_msgr1 = false

		fsid = $fsid
		mon_host = $monitor
		public_addr = 127.0.0.1
		cluster_addr = 127.0.0.1
		auth_cluster_required = none
		auth_service_required = none
		auth_client_required = none
		run_dir = $PWD
		crash_dir = $PWD
		log_file = $PWD/\$name.log
		mon_cluster_log_file = $PWD/cluster.log
		mon_data = $PWD/\$name
		mon_data_avail_crit = 0
		osd_data = $PWD/\$name
		osd_objectstore = memstore
		osd_crush_chooseleaf_type = 0
		osd_pool_default_size = 2
	END
}

on_adapter() {
	expect 0 "$VERBENA" run -- "$@"
}

start_cluster() {
	expect 0 monmaptool --create --fsid "$fsid" --addv a "$monitor" map
	on_adapter ceph-mon --id a --mkfs --monmap map
	"$VERBENA" run -- ceph-mon --id a --foreground &
	for id in 0 1; do
		on_adapter ceph osd new "${fsid%?}$((id + 2))"
		mkdir "osd.$id"
		on_adapter ceph-osd --id "$id" --mkfs --osd-uuid "${fsid%?}$((id + 2))"
		"$VERBENA" run -- ceph-osd --id "$id" --foreground &
	done
	on_adapter ceph osd pool create bench 8
}

# Reading checks each object's content.
rados_bench_writes_and_reads_back() {
	local objects

	write_configuration
	start_agent
	start_cluster
	on_adapter rados --pool bench bench 60 write -b 1M -t 4 --max-objects 64 --no-cleanup
	objects=$(grep -oP 'Total writes made: +\K\d+' .out)
	at_least "$objects" 64
	on_adapter rados --pool bench bench 60 seq -t 4
	matches "$out" "Total reads made: +$objects"$'\n'
	[[ $out$err != *"is not correct"* ]]
	# To the primary, on to the replica, and back to the client.
	at_least "$(status '.counters | .bytes_sent + .direct_bytes')" $((3 * objects << 20))
}

check rados_bench_writes_and_reads_back
check checked rados_bench_writes_and_reads_back
finish
