#!/usr/bin/env bash
# The adapter's files under /sys and /dev, as stock tools see them.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

device=/sys/class/infiniband/verbena0
place=/sys/devices/pci7662:00/7662:00:00.0/infiniband/verbena0

read_file() {
	"$VERBENA" run -- cat "$device/$1"
}

ibstat_shows_the_port() {
	start_agent
	expect 0 "$VERBENA" run --host a -- ibstat
	matches "$out" "CA 'verbena0'.*State: Active.*LinkUp.*Link layer: InfiniBand"
	contains "$out" "Base lid: $(status '.hosts[0].lid')"
	contains "$out" "Node GUID: $(status '.hosts[0].guid')"
	equals "$err" ""
}

ibstatus_shows_the_port() {
	start_agent
	expect 0 "$VERBENA" run -- ibstatus
	matches "$out" "'verbena0' port 1.*fe80:0000:.*base lid:[[:space:]]+0x2.*4: ACTIVE"
	equals "$err" ""
}

the_files_agree_with_the_verbs() {
	local lanes speed

	expect 0 "$VERBENA" run -- ibv_devinfo -v
	for file in node_guid sys_image_guid fw_ver board_id; do
		matches "$out" "$file:[[:space:]]+$(read_file $file)"$'\n'
	done
	matches "$out" "hw_ver:[[:space:]]+0x$(read_file hw_rev)"$'\n'
	matches "$out" "port_lid:[[:space:]]+$(($(read_file ports/1/lid)))"$'\n'
	matches "$out" "sm_lid:[[:space:]]+$(($(read_file ports/1/sm_lid)))"$'\n'
	matches "$out" "port_cap_flags:[[:space:]]+$(read_file ports/1/cap_mask)"$'\n'
	matches "$out" "GID\[ +0\]:[[:space:]]+$(read_file ports/1/gids/0)"
	matches "$out" "pkey_tbl_len:[[:space:]]+$("$VERBENA" run ls $device/ports/1/pkeys | wc -l)"$'\n'
	matches "$out" "gid_tbl_len:[[:space:]]+$("$VERBENA" run ls $device/ports/1/gids | wc -l)"$'\n'
	lanes=$(grep -oP 'active_width:\s+\K\d+' .out)
	speed=$(grep -oP 'active_speed:\s+\K\d+' .out)
	matches "$(read_file ports/1/rate)" "^$((lanes * speed)) Gb/sec \(${lanes}X"
}

each_host_has_its_own_files() {
	[[ $(VERBENA_HOST=a read_file node_guid) != $(VERBENA_HOST=b read_file node_guid) ]]
	equals "$(VERBENA_HOST=b read_file node_desc)" "b verbena0"
}

ordinary_tools_can_look_around() {
	expect 0 "$VERBENA" run -- ls -lR $device/ /dev/infiniband/
	contains "$out" "$device/ports/1/gids:"
	equals "$err" ""
	expect 0 "$VERBENA" run -- find $device/ -name link_layer -exec cat {} +
	equals "$out" InfiniBand
	expect 0 "$VERBENA" run -- bash -c 'cd "$0" && echo ports/* "$0"/device/net/*' $device
	equals "$out" "ports/1 $device/device/net/lo"
	expect 0 "$VERBENA" run -- cat /sys//class//misc/rdma_cm/abi_version
	equals "$out" 4
	expect 0 "$VERBENA" run -- sh -c 'test -c "$0" -a -r "$0" -a -w "$0"' /dev/infiniband/uverbs0
	expect 1 "$VERBENA" run -- test -e /sys/class/infiniband/mlx5_0
}

the_machines_directories_list_ours() {
	expect 0 "$VERBENA" run -- sh -c 'echo /sys/class/infini* /dev/infini*/u* /sys/*/misc/rdma*'
	equals "$out" "$(echo /sys/class/infiniband{,_mad,_verbs} /dev/infiniband/{umad0,uverbs0} \
		/sys/class/misc/rdma_cm)"
	expect 0 "$VERBENA" run -- find /dev -maxdepth 2 -path '*/infiniband/*' -type c -name 'uv*'
	equals "$out" /dev/infiniband/uverbs0
	expect 0 "$VERBENA" run -- ls /sys/class
	equals "$(grep -v ^infiniband <<<"$out")" "$(ls -I 'infiniband*' /sys/class)"
}

a_child_knows_the_directory_that_it_starts_in() {
	expect 0 "$VERBENA" run -- sh -c 'cd "$0" && env pwd -P && cd /dev/infiniband &&
		stat -c "%F %Hr:%Lr" uverbs0 && cat "$1"' $device /sys/class/infiniband_verbs/uverbs0/dev
	equals "$out" "$place"$'\ncharacter special file 231:192\n231:192'
}

python_finds_the_files_in_each_of_its_ways() {
	expect 0 "$VERBENA" run -- /usr/bin/python3 -c '
import glob, os, pathlib
print(*glob.glob("/sys/class/infini*/*/ports/*/lid"))
print(*pathlib.Path("/sys/class").glob("infiniband/*/node_type"))
print(pathlib.Path("/sys/class/infiniband/verbena0/ports/../fw_ver").resolve(strict=True))
print(*(path for path, _, files, _ in os.fwalk("/sys/devices") if "link_layer" in files))
print(sum(pathlib.Path(entry).is_char_device() and not entry.is_file()
          for entry in os.scandir("/dev/infiniband")))'
	equals "$out" "$(printf '%s\n' $device/{ports/1/lid,node_type} \
		$place/{fw_ver,ports/1} 4)"
}

# With HWLOC_FSROOT, it asks for everything from a descriptor of that directory.
hwloc_finds_the_adapter() {
	HWLOC_FSROOT=$1 expect 0 "$VERBENA" run -- lstopo-no-graphics --whole-io --only osdev -v
	matches "$out" "OpenFabrics.*NodeGUID=$(read_file node_guid).*\"verbena0\""
}

the_files_cannot_be_changed() {
	start_agent
	for file in $device/node_desc $device/new /dev/infiniband/new; do
		expect 1 "$VERBENA" run -- tee -a "$file"
		contains "$err" "Permission denied"
		expect 1 "$VERBENA" run -- dd of="$file"
		contains "$err" "Permission denied"
	done
	equals "$(read_file node_desc)" "default verbena0"
}

similar_paths_start_no_agent() {
	eval "$("$VERBENA" env)"
	expect 2 ls /dev/infinibandit /sys/class/infinibandit sys/class/infiniband
	[[ ! -e $VERBENA_DIR/$VERBENA_FABRIC ]]
}

a_process_gets_new_files_after_the_agent_went() {
	expect 0 "$VERBENA" run -- bash -c \
		'read -r a <"$1" && "$0" down && read -r b <"$1" && echo "$a$b"' \
		"$VERBENA" $device/node_type
	equals "$out" "1: CA1: CA"
}

a_fabric_out_of_reach_is_explained() {
	VERBENA_DIR=/dev/null/x expect 1 "$VERBENA" run -- cat $device/node_type
	matches "$err" "verbena: .*/dev/null/x"
}

check ibstat_shows_the_port
check ibstatus_shows_the_port
check the_files_agree_with_the_verbs
check each_host_has_its_own_files
check ordinary_tools_can_look_around
check the_machines_directories_list_ours
check a_child_knows_the_directory_that_it_starts_in
check python_finds_the_files_in_each_of_its_ways
check hwloc_finds_the_adapter /
check hwloc_finds_the_adapter /.
check the_files_cannot_be_changed
check similar_paths_start_no_agent
check a_process_gets_new_files_after_the_agent_went
check a_fabric_out_of_reach_is_explained
finish
