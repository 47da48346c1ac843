#!/usr/bin/env bash
# Describing a node, copying one, and what the tools then show of it.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

node=$(realpath "$(dirname "$0")/node.ini")
on_node=("$VERBENA" run --profile "$node" --)

# Each port as "DEVICE PORT STATE LID MTU LINK_LAYER", according to ibv_devinfo.
ports_of() {
	"$VERBENA" run "$@" -- ibv_devinfo | awk '
		$1 == "hca_id:" { device = $2 }
		$1 == "port:" { port = $2 }
		$1 == "state:" { state = substr($2, 6) }
		$1 == "active_mtu:" { mtu = $2 }
		$1 == "port_lid:" { lid = $2 }
		$1 == "link_layer:" { print device, port, state, lid, mtu, $2 }'
}

# has_devices NAMES OPTION...
has_devices() {
	equals "$("$VERBENA" run "${@:2}" -- ibv_devices | awk 'NR > 2 { print $1 }' | xargs)" "$1"
}

sixteen_devices_have_their_own_names_and_nodes() {
	expect 0 "$VERBENA" run --profile mthca --devices 16 -- sh -c '
		cat /sys/class/infiniband/*/node_guid | sort -u | wc -l
		cat /sys/class/infiniband/*/ports/*/lid | sort -u | wc -l
		cat /sys/class/infiniband_verbs/uverbs15/ibdev /sys/class/infiniband_verbs/uverbs15/dev
		cat /sys/class/infiniband_mad/umad31/ibdev /sys/class/infiniband_mad/umad31/port
		stat -c "%F %t:%T" /dev/infiniband/uverbs15'
	equals "$(xargs <<<"$out")" "16 32 mthca15 231:207 mthca15 2 character special file e7:cf"
	expect 2 "$VERBENA" run --devices 17 -- true
	contains "$err" "a number from 1 to 16"
}

each_port_is_as_the_file_says() {
	equals "$(ports_of --profile "$node" | cut -d ' ' -f 1-3,5-)" "\
mlx5_0 1 DOWN 4096 InfiniBand
mlx5_1 1 ACTIVE 1024 Ethernet
mlx4_0 1 ACTIVE 4096 InfiniBand
mlx4_0 2 ACTIVE 512 Ethernet"
}

the_tools_agree() {
	local device port state lid link

	start_agent
	ports_of --profile "$node" >ports
	"${on_node[@]}" rdma link >links
	equals "$(wc -l <links)" 4
	while read -r device port state lid _ link; do
		expect 0 "${on_node[@]}" ibstat "$device" "$port"
		matches "${out^^}" "STATE: $state.*BASE LID: $lid.*LINK LAYER: ${link^^}"
		if [[ $link == Ethernet ]]; then
			grep "^link $device/$port state $state .* netdev lo" links
			expect 0 "${on_node[@]}" cat "/sys/class/infiniband/$device/ports/$port/gid_attrs/ndevs/0"
			equals "$out" lo
		else
			grep "^link $device/$port .* lid $lid .* state $state " links
		fi
	done <ports
	expect 0 "${on_node[@]}" rdma dev show mlx4_0
	contains "$out" "node_guid $("${on_node[@]}" cat /sys/class/infiniband/mlx4_0/node_guid)"
}

each_device_has_a_place() {
	# shellcheck disable=SC2016
	expect 0 "${on_node[@]}" sh -c 'cd /sys/class/infiniband/mlx5_1/device
		basename "$(readlink driver)"
		basename "$(realpath /sys/class/infiniband/mlx5_1/device)"
		cat vendor device numa_node current_link_speed current_link_width
		cat infiniband_verbs/uverbs1/dev ../7662:00:00.0/numa_node'
	equals "$(xargs <<<"$out")" "mlx5_core 7662:00:01.0 0x15b3 0x101b 1 16.0 GT/s PCIe 16 231:193 0"
	expect 0 "${on_node[@]}" cat /sys/class/infiniband/mlx5_0/device/local_cpulist
	matches "$out" '^[0-9][-,0-9]*$'
	expect 0 "${on_node[@]}" ibv_devinfo -d mlx5_1
	matches "$out" "vendor_id:\s+0x02c9\s+vendor_part_id:\s+4123"
}

sysfs_follows_an_address() {
	local port=/sys/class/infiniband/mlx5_1/ports/1

	start_agent
	"${on_node[@]}" cat $port/gid_attrs/types/{0,1,2,3} >types
	equals "$(paste -sd , types)" "IB/RoCE v1,RoCE v2,IB/RoCE v1,RoCE v2"
	"$VERBENA" fault address add default:mlx5_1 192.0.2.1
	expect 0 "${on_node[@]}" cat $port/gids/5 $port/gid_attrs/types/5
	equals "$(xargs <<<"$out")" "0000:0000:0000:0000:0000:ffff:c000:0201 RoCE v2"
	"$VERBENA" fault address move default:mlx5_1
	equals "$("$VERBENA" fault)" "\
address move default:mlx5_1:1 127.100.1.1
address add default:mlx5_1:1 192.0.2.1"
	expect 1 "${on_node[@]}" cat $port/gid_attrs/types/3
	"$VERBENA" fault clear
	equals "$("$VERBENA" fault)" ""
}

# is_copied_by COMMAND...: which prints a profile, under `verbena run`.
is_copied_by() {
	"${on_node[@]}" "$@" >copy
	equals "$("$VERBENA" run --profile ./copy -- ibv_devinfo -v)" "$("${on_node[@]}" ibv_devinfo -v)"
}

# An Ethernet port reports one P_Key, whatever its profile says.
keys_of() {
	"$VERBENA" profiles "$1" | sed '/^name\|^description\|^max_pkeys/d; s/ ; .*//'
}

a_snapshot_has_the_places_too() {
	"${on_node[@]}" "$VERBENA" snapshot >copy.ini
	diff <(keys_of copy.ini) <(keys_of "$node")
}

what_it_shows_is_the_same_node() {
	"$VERBENA" profiles "$node" | sed 's/$/\r/' >copy.ini
	equals "$("$VERBENA" env --profile copy.ini)" "$("$VERBENA" env --profile "$node")"
}

in_version_1_a_section_means_nothing() {
	printf '[profile]\nversion = 1\n[device a]\nmax_sge = 4\n[port 2]\nodp = no\n' >old.ini
	equals "$(ports_of --profile old.ini | cut -d ' ' -f 1-2)" "verbena0 1"
}

# refuses MESSAGE LINES
refuses() {
	printf '[profile]\nversion = 2\n%b' "$2" >bad.ini
	expect 2 "$VERBENA" env --profile bad.ini
	contains "$err" "$1"
}

faults_name_ports() {
	export VERBENA_PROFILE=mthca VERBENA_DEVICES=2
	"$VERBENA" fault link down
	equals "$("$VERBENA" fault)" "link down default"
	"$VERBENA" fault link up default:mthca0 default:mthca1:2
	equals "$("$VERBENA" fault --json | jq -c .links_down)" '["default:mthca1:1"]'
	equals "$(ports_of | cut -d ' ' -f 3 | xargs)" "ACTIVE ACTIVE DOWN ACTIVE"
	equals "$(status '.hosts[].ports[] | select(.state == "DOWN") | "\(.device):\(.port)"')" mthca1:1
	matches "$("$VERBENA" status)" "DOWN +mthca1:1"
	expect 1 "$VERBENA" fault link down default:mthca1:3
	contains "$err" "has no 'mthca1:3'; it has mthca0:1, mthca0:2, mthca1:1, mthca1:2"
	expect 2 "$VERBENA" fault power off default:mthca1
	expect 2 "$VERBENA" fault device fatal default:mthca1:1
	expect 2 "$VERBENA" fault address add default 192.0.2.1
	expect 1 "$VERBENA" fault address add default:mthca0:1 192.0.2.1
	contains "$err" "is no Ethernet port"
	"$VERBENA" fault clear
	"$VERBENA" run --host other -- ibv_devinfo >/dev/null
}

a_port_that_starts_down_can_be_brought_up() {
	start_agent
	contains "$(ports_of --profile "$node")" "mlx5_0 1 DOWN"
	"$VERBENA" fault link up default:mlx5_0
	contains "$(ports_of --profile "$node")" "mlx5_0 1 ACTIVE"
	"$VERBENA" fault clear
	contains "$(ports_of --profile "$node")" "mlx5_0 1 DOWN"
}

roce_keeps_its_index() {
	expect 0 "$VERBENA" run --profile "$1" --roce 127.0.0.2 -- ibv_devinfo -v
	matches "$out" "GID\[  $2\]:\s+::ffff:127.0.0.2, RoCE v2"
}

check has_devices verbena0
check has_devices "verbena0 verbena1 verbena2" --devices 3
check has_devices "mlx5_0 mlx5_1" --profile connectx6 --devices 2
check sixteen_devices_have_their_own_names_and_nodes
check each_port_is_as_the_file_says
check the_tools_agree
check each_device_has_a_place
check sysfs_follows_an_address
check is_copied_by ibv_devinfo -v
check is_copied_by "$VERBENA" snapshot
check a_snapshot_has_the_places_too
check what_it_shows_is_the_same_node
check in_version_1_a_section_means_nothing
check refuses "bad.ini:4: device a is given twice" '[device a]\n[device a]\n'
check refuses "is like [device mlx5_0]" '[device ../x]\n'
check refuses "is [port 1] or [port 2]" '[port 3]\n'
check refuses "max_qp is the whole device's" '[port 2]\nmax_qp = 1\n'
check refuses "takes usual, or up to 16" 'gids = ipv5\n'
check faults_name_ports
check a_port_that_starts_down_can_be_brought_up
check roce_keeps_its_index connectx6 1
check roce_keeps_its_index connectx6-roce 3
finish
