#!/usr/bin/env bash
# What tshark makes of the captures of stock programs.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"

: "${RESTLESS:?names the program that restless.c makes}"
count_frames=$(realpath "$(dirname "$0")/count-frames")
# Of 127.0.0.0/8, a part that no other test uses.
network=127.77.$((SRANDOM % 256))

# All that the case starts from now on is under one command, as far as capture goes.
capture_all() {
	"$VERBENA" env --pcap all.pcapng >/dev/null
	export VERBENA_PCAP=$PWD/all.pcapng
}

# decode FILE FIELD...: checks the file, and puts a line for each frame in "frames". A FIELD that
# starts with a dot is InfiniBand's. Fields that a frame lacks are left out.
decode() {
	local file=$1 count options=()

	shift
	for field in "$@"; do
		options+=(-e "${field/#./infiniband.}")
	done
	count=$("$count_frames" "$file")
	expect 0 tshark -n -o udp.check_checksum:TRUE -r "$file" -T fields -e _ws.malformed "${options[@]}"
	[[ $out != *alformed* ]] || fail "$out"
	awk '{ $1 = $1; print }' .out >frames
	equals "$(wc -l <frames)" "$count"
}

# has COUNT PATTERN: that many frames start with PATTERN.
has() {
	(($(grep -cE "^$2( |$)" frames) == $1)) ||
		fail "not $1 frames like '$2' in:"$'\n'"$(head -n 100 frames)"
}

lid_of() {
	status ".hosts[] | select(.name == \"$1\").lid"
}

# local_address HOST QPN|PSN|GID: what a pingpong printed.
local_address() {
	sed -nE "s/.*local address:.* $2 ([^ ,]+[^ ,:]).*/\1/p" "$1"
}

# Three messages each way, of 40001 bytes: more than one packet of the rings, and 40 on the wire.
# long_messages_are_cut_at_the_mtu rc|uc FIRST_OPCODE all|client
long_messages_are_cut_at_the_mtu() {
	local port from to way psn server options=(-s 40001 -m 1024 -n 3 -l 5) own=()

	port=$(free_port)
	start_agent
	[[ $3 != all ]] || capture_all
	[[ $3 == all ]] || own=("$VERBENA" run --pcap all.pcapng --)
	on_host server "ibv_$1_pingpong" "${options[@]}" -p "$port" &
	server=$!
	await listens_or_died "$server" "$port"
	on_host client "${own[@]}" "ibv_$1_pingpong" "${options[@]}" -p "$port" 127.0.0.1 &
	await_pair "$server" $!

	decode all.pcapng .lrh.slid .lrh.dlid .lrh.sl .bth.destqp .bth.opcode .lrh.pktlen .bth.padcnt \
		.bth.psn
	for from in server client; do
		to=$([[ $from == server ]] && echo client || echo server)
		way="$(lid_of "$from") $(lid_of "$to") 5 $(local_address "$to" QPN)"
		psn=$(local_address "$from" PSN)
		has 3 "$way $2 262 0"
		has $((3 * 38)) "$way $(($2 + 1)) 262 0"
		has 3 "$way $(($2 + 2)) 23 3"
		equals "$(grep "^$way" frames | awk '$5 != 17 { print $8 }')" \
			"$(seq $((psn)) $((psn + 119)) | awk '{ print $1 % 16777216 }')"
		psn=$(local_address "$to" PSN)
		[[ $1 != rc ]] || has 1 "$way 17 7 0 $(((psn + 119) % 16777216))"
	done
}

# has_a_grh rc|ud OPCODE PAYLEN
has_a_grh() {
	capture_all
	run_pair "ibv_$1_pingpong" -g 0 -s 100 -n 5
	decode all.pcapng .bth.opcode .grh.paylen .grh.sgid .grh.dgid
	has 5 "$2 $3 $(local_address client GID) $(local_address server GID)"
	has 5 "$2 $3 $(local_address server GID) $(local_address client GID)"
}

# Lone WRITEs to a peer that spins on its memory are what direct copy would take.
writes_are_not_copied_directly() {
	capture_all
	run_pair ib_write_lat -F -s 64 -n 20
	decode all.pcapng .bth.opcode .reth.dmalen
	has 40 "10 64"
	equals "$(status .counters.direct_copies)" 0
}

atomics_show_their_operands() {
	capture_all
	run_pair ib_atomic_lat -F -n 5 -A FETCH_AND_ADD
	decode all.pcapng .bth.opcode .atomiceth.swapdt
	has 5 "20 1"
	has 5 18
}

rping_fields=(.bth.opcode .mad.attributeid .cm.req.serviceid.dport .reth.dmalen)

# Each of two pings has four SENDs, and a READ and a WRITE of two packets each.
has_rping() {
	has 1 "100 0x0010 0x1c06"
	has 1 "100 0x0013"
	has 1 "100 0x0014"
	has 8 "4"
	has 2 "12 5000"
	has 2 "13"
	has 2 "15"
	has 2 "6 5000"
	has 2 "8"
	matches "$(<frames)" "100 0x0015"
	grep -q "rdma-ping-1: BCDEFG" all.pcapng
}

rping_shows_its_connection() {
	capture_all
	start_server 7174 rping -s -C 2 -S 5000
	run_client rping -c -a "$server_address" -C 2 -S 5000
	decode all.pcapng "${rping_fields[@]}"
	has_rping
	equals "$(head -n 2 frames)" $'100 0x0010 0x1c06\n100 0x0013'
}

udaddy_shows_its_lookup_and_datagrams() {
	capture_all
	start_server 7174 udaddy
	run_client udaddy -s "$server_address"
	decode all.pcapng .deth.q_key .mad.attributeid
	has 1 "0x0*80010000 0x0017"
	has 1 "0x0*80010000 0x0018"
	has 20 "0x0*1234567"
}

# roce_rping SUFFIX all|client: the server's fabric is named like the client's, and then SUFFIX.
roce_rping() {
	local server own=() fabric=(--fabric "$VERBENA_FABRIC$1")

	[[ $2 != all ]] || capture_all
	[[ $2 == all ]] || own=(--pcap all.pcapng)
	timeout "$TIME_LIMIT_S" "$VERBENA" run "${fabric[@]}" --roce "$network.$((2 * tap_count))" -- \
		rping -s -C 2 -S 5000 &
	server=$!
	"$VERBENA" wait "${fabric[@]}" --listen 7174
	expect 0 "$VERBENA" run "${own[@]}" --roce "$network.$((2 * tap_count + 1))" -- \
		rping -c -a "$network.$((2 * tap_count))" -C 2 -S 5000
	wait "$server"
	decode all.pcapng ip.src ip.dst udp.dstport "${rping_fields[@]}" .bth.psn
	has 1 "$network.$((2 * tap_count + 1)) $network.$((2 * tap_count)) 4791 100 0x0010"
	has 1 "$network.$((2 * tap_count)) $network.$((2 * tap_count + 1)) 4791 100 0x0013"
	# A slow peer draws probes, which repeat a request or an answer. Nothing repeats an RTU.
	has 1 "\S+ \S+ 4791 100 0x0014"
	cut -d ' ' -f 4- frames | awk '!seen[$0]++ { NF--; print }' >unique
	mv unique frames
	has_rping
}

# Datagrams are never repeated, and so show a packet that is recorded twice.
udp_is_recorded_once() {
	local server address=$network.$((2 * tap_count)) fabric=(--fabric "$VERBENA_FABRIC-far")

	capture_all
	timeout "$TIME_LIMIT_S" "$VERBENA" run "${fabric[@]}" --roce "$address" -- udaddy &
	server=$!
	"$VERBENA" wait "${fabric[@]}" --listen 7174
	expect 0 "$VERBENA" run --roce "$network.$((2 * tap_count + 1))" -- udaddy -s "$address"
	wait "$server"
	decode all.pcapng .deth.q_key ip.src
	has 10 "0x0*1234567 $address"
	has 20 "0x0*1234567"
}

ipv6_has_its_udp_checksum() {
	[[ $(ip -6 address show dev lo) == *::1/* ]] || skip "lo has no IPv6 address"
	# shellcheck disable=SC2016 # The inner shell expands it.
	expect 0 "$VERBENA" run --roce ::1 --pcap all.pcapng -- sh -ec 'rping -s -a ::1 -C 2 -S 5000 &
		"$VERBENA" wait --listen 7174; rping -c -a ::1 -C 2 -S 5000; wait $!'
	decode all.pcapng ipv6.dst udp.checksum.status
	at_least "$(wc -l <frames)" 20
	equals "$(sort -u frames)" "::1 1"
}

a_multicast_appears_once() {
	capture_all
	start_agent
	on_host server stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1 &
	server=$!
	await grep -qs joined server
	run_client mckey -m 239.1.2.3 -s
	decode all.pcapng .bth.destqp .grh.dgid
	has 10 "0xffffff ff\S+"
}

a_restless_host_is_captured() {
	mkdir sub
	expect 0 "$VERBENA" run --pcap sub/all.pcapng -- "$RESTLESS"
	equals "$err" ""
	decode sub/all.pcapng .bth.opcode .reth.dmalen
	equals "$(grep -v ^17 frames)" "$(printf '10 %s\n' 21 22 23 24 25)"
}

has_grown_to() {
	(($(stat -c %s all.pcapng) >= $1))
}

# the_file_survives SIGNAL
the_file_survives() {
	local port server client

	ulimit -c 0
	port=$(free_port)
	capture_all
	start_agent
	"$VERBENA" run -- ib_write_bw -F -D 100 -p "$port" >server 2>&1 &
	server=$!
	await listens_or_died "$server" "$port"
	"$VERBENA" run -- ib_write_bw -F -D 100 -p "$port" 127.0.0.1 >client 2>&1 &
	client=$!
	await has_grown_to 1000000
	kill "-$1" "$client" "$server"
	wait "$client" "$server" || true
	"$VERBENA" down
	decode all.pcapng .bth.opcode
	at_least "$(grep -cx 7 frames)" 200
}

a_full_disk_stops_only_the_capture() {
	unshare -Urm mount -t tmpfs none . || skip "no user namespace can mount a small file system"
	mkdir small
	start_agent
	# shellcheck disable=SC2016 # The inner shell expands it.
	expect 0 unshare -Urm sh -ec 'mount -t tmpfs -o size=256k none small
		"$VERBENA" run --pcap small/all.pcapng -- "$RESTLESS" 20000
		cp small/all.pcapng .'
	matches "$err" "^verbena: warning: the capture to .*/small/all.pcapng has stopped: No space"
	equals "$(wc -l <<<"$err")" 1
	decode all.pcapng .bth.opcode
	at_least "$(grep -cx 10 frames)" 100
}

the_program_outlives_the_agent() {
	start_agent
	"$VERBENA" run --pcap all.pcapng -- "$RESTLESS" 100000 2>warnings &
	await test -s all.pcapng
	await has_grown_to 1000
	kill -STOP $!
	"$VERBENA" down
	kill -CONT $!
	wait $!
	matches "$(<warnings)" "^verbena: warning: the capture to .* has stopped: .*agent"
	at_least "$("$count_frames" all.pcapng)" 5
}

a_bad_file_is_refused_at_once() {
	expect 125 "$VERBENA" run --pcap missing/all.pcapng -- touch ran
	contains "$err" "cannot capture to $PWD/missing/all.pcapng: No such file"
	expect 1 "$VERBENA" env --pcap .
	contains "$err" "Is a directory"
	mkfifo pipe
	expect 125 "$VERBENA" run --pcap pipe -- touch ran
	contains "$err" "not a regular file"
	echo precious >notes
	VERBENA_PCAP=notes expect 125 "$VERBENA" run -- touch ran
	equals "$(<notes)" precious
	[[ ! -e ran ]]
}

only_the_option_starts_the_file_anew() {
	expect 0 "$VERBENA" run --pcap all.pcapng -- "$RESTLESS" 1
	equals "$("$count_frames" all.pcapng)" 2
	VERBENA_PCAP=all.pcapng expect 0 "$VERBENA" run -- "$RESTLESS" 1
	equals "$("$count_frames" all.pcapng)" 4
	expect 0 "$VERBENA" env --pcap all.pcapng
	contains "$out" "export VERBENA_PCAP='$PWD/all.pcapng'"
	equals "$("$count_frames" all.pcapng)" 0
}

check long_messages_are_cut_at_the_mtu rc 0 all
check long_messages_are_cut_at_the_mtu uc 32 client
check has_a_grh rc 4 116
check has_a_grh ud 100 124
check writes_are_not_copied_directly
check atomics_show_their_operands
check rping_shows_its_connection
check udaddy_shows_its_lookup_and_datagrams
check roce_rping "" client
check roce_rping -far client
check roce_rping -far all
check udp_is_recorded_once
check ipv6_has_its_udp_checksum
check a_multicast_appears_once
check a_restless_host_is_captured
check the_file_survives KILL
check the_file_survives SEGV
check a_full_disk_stops_only_the_capture
check the_program_outlives_the_agent
check a_bad_file_is_refused_at_once
check only_the_option_starts_the_file_anew
finish
