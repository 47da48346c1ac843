#!/usr/bin/env bash
# Reading profiles: the built-in ones, users' own, and the output of ibv_devinfo -v.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

here=$(realpath "$(dirname "$0")")
dumps=$here/dumps

# has_lines TEXT LINE...: blanks count as one.
has_lines() {
	local text line

	text=$'\n'$(sed -E 's/[ \t]+/ /g; s/^ //' <<<"$1")$'\n'
	for line in "${@:2}"; do
		contains "$text" $'\n'"$line"$'\n'
	done
}

lists_and_compares() {
	expect 0 "$VERBENA" profiles
	has_lines "$out" "e810 irdma0 Ethernet Intel Ethernet 810 in RoCEv2 mode"
	equals "$(awk 'NR > 1 { print $1 }' <<<"$out" | xargs)" "default connectx3 connectx6 connectx6-roce connectx7 e810 mthca"
	expect 0 "$VERBENA" profiles mthca connectx6
	has_lines "$out" "name mthca connectx6" "max_sge 27 30" "odp no yes"
	[[ $out != *link_layer* ]]
	expect 0 "$VERBENA" profiles mthca
	has_lines "$out" "max_mcast_grp = 1024 ; lowered from 8192"
	equals "$err" ""
}

what_it_shows_is_the_same_profile() {
	"$VERBENA" profiles "$1" >copy.ini
	equals "$("$VERBENA" env --profile copy.ini)" "$("$VERBENA" env --profile "$1")"
}

the_manual_has_every_key() {
	local key

	for key in $("$VERBENA" profiles default | awk '$2 == "=" { print $1 }'); do
		grep -qF "\`$key\`" "$here/../../docs/profiles.md" || fail "no $key"
	done
}

reads_a_new_dump() {
	expect 0 "$VERBENA" run --profile "$dumps/new.txt" -- ibv_devinfo -v
	has_lines "$out" "hca_id: rocep7s0" "fw_ver: 22.36.1010" "vendor_id: 0x02c9" \
		"vendor_part_id: 4125" "board_id: MT_0000000001" "max_mr_size: 0x10000000000" \
		"max_qp: 131072" "max_qp_wr: 8192" "max_sge: 13" "max_sge_rd: 12" "max_cq: 262144" \
		"max_cqe: 65535" "max_mr: 500000" "max_pd: 1000" "max_qp_rd_atom: 8" "max_mw: 2000" \
		"max_mcast_grp: 512" "max_mcast_qp_attach: 240" "max_ah: 65536" "max_srq: 4096" \
		"max_srq_wr: 32767" "max_srq_sge: 11" ODP_SUPPORT "num_comp_vectors: 63" \
		"maximum available device memory: 131072Bytes" "link_layer: Ethernet" \
		"active_mtu: 1024 (3)" "max_msg_sz: 0x100000" "active_width: 2X (16)" \
		"active_speed: 50.0 Gbps (64)"
	equals "$err" "verbena: note: $dumps/new.txt has more than Verbena can do, which lowers max_cq to 262144"
}

reads_an_old_dump() {
	expect 0 "$VERBENA" profiles "$dumps/old.txt"
	has_lines "$out" "phys_port_cnt = 2" "state = down" "state = active" "hw_ver = 160" "max_sge = 32 ; lowered from 59" \
		"max_sge_rd = 32 ; lowered from 59" "max_ah = 1048576" "max_pkeys = 64" "max_mw = 0" "max_srq_wr = 0" \
		"atomics = no" "xrc = no" "link_layer = InfiniBand" "active_mtu = 2048" "active_speed = DDR"
	contains "$out" $'[device mthca1]\n\n[port 2]\n'
	contains "$err" "as in the profile mthca: board_id, num_comp_vectors, max_pkeys, max_ah, max_dm_size, odp, timestamps, link_layer"
}

# Each turns a dump into what someone would paste.
crlf() { sed 's/$/\r/'; }
old_mac() { tr '\n' '\r'; }
spaces() { expand; }
squeezed() { sed -E 's/[ \t]+/ /g; s/^ //'; }
web_page() { expand | sed 's/ /\xc2\xa0/g'; }
prompt() { echo 'me@node1:~$ ibv_devinfo -v' && cat && echo 'me@node1:~$ '; }
quoted() { echo 'On Monday, you wrote:' && sed 's/^/> > /'; }
fenced() { echo '```console' && cat && echo '```'; }
pdsh() { sed 's/^/node1: /'; }
coloured() { sed 's/max_[a-z_]*/\x1b[01;31m\x1b[K&\x1b[m\x1b[K/'; }
remarked() { sed '/max_sge:/s/$/   <-- too few?/'; }
utf16() { crlf | iconv -t UTF-16; }
with_bom() { printf '\xef\xbb\xbf' && cat; }

a_pasted_dump_means_the_same() {
	local age

	for age in old new; do
		"$1" <"$dumps/$age.txt" >"$age.txt"
		equals "$("$VERBENA" profiles "$age.txt")" "$("$VERBENA" profiles "$dumps/$age.txt")"
	done
}

takes_each_of_several_devices_once() {
	cat "$dumps/old.txt" "$dumps/new.txt" "$dumps/old.txt" >node.txt
	expect 0 "$VERBENA" run --profile node.txt -- ibv_devinfo
	equals "$(awk '$1 == "hca_id:" || $1 == "state:" { print $2 }' <<<"$out" | xargs)" \
		"mthca1 PORT_DOWN PORT_ACTIVE rocep7s0 PORT_ACTIVE"
	contains "$err" "node.txt has mthca1 once more"
}

reads_this_machines_ibv_devinfo_from_a_pipe() {
	expect 0 "$VERBENA" profiles e810 <("$VERBENA" run --profile e810 -- ibv_devinfo -v)
	equals "$(awk '{ print $1 }' <<<"$out" | xargs)" name
	expect 0 "$VERBENA" profiles <("$VERBENA" run --profile e810 -- ibv_devinfo)
	contains "$err" "(made without -v?)"
}

# a_paste_has_the_family VENDOR PART LINE...
a_paste_has_the_family() {
	sed "/vendor_id:/s/0x02c9/$1/; /vendor_part_id:/s/4125/$2/" "$dumps/new.txt" >card.txt
	expect 0 "$VERBENA" profiles card.txt
	has_lines "$out" "max_sge = 13" "needs_privilege = yes" "${@:3}"
}

a_paste_of_no_family_says_so() {
	a_paste_has_the_family 0x1077 5522 "max_inline_data = 1024" "wqe_rounding = none"
	contains "$err" "no family that Verbena knows"
}

an_iwarp_paste_is_iwarp() {
	sed '/transport:/s/InfiniBand (0)/iWARP (1)/; /max_srq_sge:/s/11/0/' "$dumps/new.txt" >card.txt
	expect 0 "$VERBENA" profiles card.txt
	has_lines "$out" "transport = iWARP" "ud = no" "max_sge_rd = 1" "max_srq_sge = 13"
}

a_paste_keeps_its_gids_and_has_an_address() {
	expect 0 "$VERBENA" profiles "$dumps/new.txt"
	has_lines "$out" "gids = local/v2 - - ipv4/v2" "gid_tbl_len = 255"
	grep -v ::ffff: "$dumps/new.txt" >card.txt
	expect 0 "$VERBENA" profiles card.txt
	has_lines "$out" "gids = local/v2 ipv4/v2"
	contains "$err" "no IPv4 GID, so rocep7s0 gets one at index 1"
}

a_base_has_the_other_keys() {
	printf '[profile]\nversion = 1\nmax_sge = 4\nbase = ConnectX7\n' >ours.ini
	expect 0 "$VERBENA" profiles ours.ini
	has_lines "$out" "name = ours" "max_sge = 4" "active_speed = NDR" "vendor_err_wr_flush = 0xf9"
	equals "$err" ""
}

a_hostile_name_stays_a_name() {
	sed "s|rocep7s0|../../x';%n|" "$dumps/new.txt" >'my cluster.txt'
	expect 0 "$VERBENA" profiles 'my cluster.txt'
	has_lines "$out" "name = my_cluster" "device = x___n"
}

a_typed_profile_is_read() {
	printf '# Ours\r\n[Profile]\r\n  version=1\r\n  max_sge: 0x4 # few\r\nODP = "NO"' >ours.ini
	expect 0 "$VERBENA" profiles default ours.ini
	has_lines "$out" "name default ours" "max_sge 32 4" "max_sge_rd 32 4" "odp yes no"
}

# refuses MESSAGE CONTENTS
refuses() {
	printf '%b' "$2" >bad
	expect 2 "$VERBENA" run --profile bad -- true
	contains "$err" "bad"
	contains "$err" "$1"
	equals "$(wc -l <<<"$err")" 1
}

refuses_what_is_no_file() {
	expect 2 "$VERBENA" env --profile connectx9
	contains "$err" "'connectx9' is no file, and none of default, connectx3, connectx6, connectx6-roce, connectx7, e810, mthca"
	expect 2 "$VERBENA" env --profile .
	contains "$err" "Is a directory"
	expect 2 "$VERBENA" env --profile /dev/zero
	contains "$err" "larger than 1 MiB"
	expect 2 "$VERBENA" env --profile mthca --roce 127.0.0.2
	contains "$err" "profile mthca has roce = no"
	VERBENA_PROFILE=connectx9 expect 0 "$VERBENA" down
}

the_environment_carries_it() {
	cp "$dumps/old.txt" .
	expect 0 "$VERBENA" env --profile old.txt
	rm old.txt
	contains "$(eval "$out" && ibv_devices)" mthca1
	contains "$(VERBENA_PROFILE=e810 "$VERBENA" run ibv_devices)" irdma0
	expect 0 "$VERBENA" run --profile mthca "$VERBENA" run --profile default printenv DAT_OVERRIDE
	equals "$out" /sys/class/infiniband/verbena0/dat.conf
	expect 1 "$VERBENA" run env VERBENA_PROFILE=v1,max_sge=33 ibv_devices
	contains "$err" "VERBENA_PROFILE is 'v1,max_sge=33'"
}

the_doctor_examines_the_default_adapter() {
	VERBENA_PROFILE=e810 expect 0 "$VERBENA" doctor
	contains "$out" "host 'default' at LID 2"
}

check lists_and_compares
for profile in default mthca connectx7 e810; do
	check what_it_shows_is_the_same_profile "$profile"
done
check the_manual_has_every_key
check reads_a_new_dump
check reads_an_old_dump
for form in crlf old_mac spaces squeezed web_page prompt quoted fenced pdsh coloured remarked \
	utf16 with_bom; do
	check a_pasted_dump_means_the_same "$form"
done
check takes_each_of_several_devices_once
check reads_this_machines_ibv_devinfo_from_a_pipe
check a_paste_has_the_family 0x02c9 4099 "max_inline_data = 928" "empty_sge_fails = yes"
check a_paste_has_the_family 0x119f 4123 "max_inline_data_ud = 512" "early_send = ENOMEM"
check a_paste_has_the_family 0x02c9 4129 "wqe_header_bind = 192"
check a_paste_has_the_family 0x8086 5522 "max_inline_data = 101" "bind_updates_rkey = yes"
check a_paste_of_no_family_says_so
check an_iwarp_paste_is_iwarp
check a_paste_keeps_its_gids_and_has_an_address
check a_base_has_the_other_keys
check a_hostile_name_stays_a_name
check a_typed_profile_is_read
check refuses "it is empty" ' \n'
check refuses "NUL byte" '\x7fELF\0'
check refuses "is no profile" 'No IB devices found\n'
check refuses "bad:2: max_qp is '131,000'" 'hca_id: a\nmax_qp: 131,000\n'
check refuses "bad:1: max_qp is '131 000'" 'max_qp: 131 000\n'
check refuses "bad:2: the transport is 'unspecified'" 'hca_id: a\ntransport: unspecified (4)\n'
check refuses "the transport is 'usNIC UDP', but" 'hca_id: a\n\ttransport:\tusNIC UDP (3)\n'
check refuses "whose transport is SRD" 'hca_id: a\nvendor_part_id: 61345\nmax_qp: 256\n'
check refuses "bad:2: base is 'connectx9'" '[profile]\nbase = connectx9\n'
check refuses "version = 1" '[profile]\nmax_sge = 1\n'
check refuses "bad:2: the version is '3'" '[profile]\nversion = 3\n'
check refuses "bad:3: 'max_sges' is no key" '[profile]\nversion = 1\nmax_sges = 1\n'
check refuses "bad:2: max_sge is '0', but takes a whole number from 1 up" '[profile]\nmax_sge = 0\n'
check refuses "takes one of 256, 512, 1024, 2048, 4096" '[profile]\nmax_mtu = 1500\n'
check refuses "bad:3: odp is given twice" '[profile]\nodp = no\nodp = yes\n'
check refuses "bad:2: a line is" '[profile]\nnonsense\n'
check refuses_what_is_no_file
check the_environment_carries_it
check the_doctor_examines_the_default_adapter
finish
