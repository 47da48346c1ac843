#!/usr/bin/env bash
# `verbena ipoib` between network namespaces that nothing else joins.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../roce/network.sh
source "$(dirname "$0")/../roce/network.sh"

enter_own_network "$@"
ip tuntap add probe mode tun 2>/dev/null || skip_script "no TUN devices"
has_ipv6=1
ip address add 2001:db8:1::1 dev probe 2>/dev/null || has_ipv6=
ip link delete probe
declare -A pid_of

# is_ready HOST [TIMES]
is_ready() {
	kill -0 "${pid_of[$1]}" || fail "$(<"$1.log")"
	(($(grep -c 'is ready' "$1.log" || true) >= ${2:-1}))
}

# launch HOST NUMBER [OPTION...]: the host gets a namespace, with addresses that end in NUMBER.
launch() {
	: >"$1.log"
	unshare --net "$VERBENA" ipoib --host "$1" "${@:3}" "192.0.2.$2/24" \
		${has_ipv6:+"2001:db8::$2"} >>"$1.log" 2>&1 &
	pid_of[$1]=$!
}

start() {
	launch "$@"
	await is_ready "$1"
	at "$1" ip link set lo up
}

stop() {
	kill "${pid_of[$1]}"
	wait "${pid_of[$1]}"
}

start_pair() {
	start_agent
	start a 1 "$@"
	start b 2 "$@"
}

# at HOST COMMAND...
at() {
	nsenter --target "${pid_of[$1]}" --net timeout "$TIME_LIMIT_S" "${@:2}"
}

# behind HOST COMMAND...: in the background, so that $! is the job to end.
behind() {
	nsenter --target "${pid_of[$1]}" --net timeout "$TIME_LIMIT_S" "${@:2}" &
}

# pings HOST ADDRESS [OPTION...]: one answer comes.
pings() {
	at "$1" ping -n -c 1 -W 1 "${@:3}" "$2" >.ping 2>&1
}

# floods HOST ADDRESS [OPTION...]: every one of many packets is answered.
floods() {
	at "$1" ping -n -A -c 50 -w "$TIME_LIMIT_S" "${@:3}" "$2" >.ping
	equals "$(grep -m 50 -oP 'bytes from .*icmp_seq=\K\d+' .ping)" "$(seq 50)"
}

needs_ipv6() {
	[[ $has_ipv6 ]] || skip "no IPv6"
}

ping_works_at_every_size() {
	start_pair
	matches "$(at a ip link show ib0)" "LOWER_UP.* mtu 2044 "
	floods a 192.0.2.2
	floods b 192.0.2.1 -s $((2044 - 28)) -M "do"
	pings a 192.0.2.2 -s 60000 -W 60
	equals "$(status '[.qps[].type] | tojson')" '["UD","UD"]'
}

# has_mtu HOST MTU
has_mtu() {
	[[ $(at "$1" ip link show ib0) == *" mtu $2 "* ]]
}

the_mtu_is_one_that_can_be_carried() {
	start_pair
	at a ip link set ib0 mtu 65520
	await has_mtu a 2044
	contains "$(<a.log)" "ib0 cannot have an MTU of 65520"
	pings a 192.0.2.2 -s 9000 -W 60

	printf '[profile]\nversion = 1\nactive_mtu = 1024\n' >narrow.ini
	expect 1 unshare --net "$VERBENA" ipoib --host c --profile narrow.ini
	contains "$err" "the broadcast group's MTU is 2048, and the port's only 1024"
}

it_ends_if_its_interface_is_moved() {
	start_pair
	at a ip link set ib0 name moved netns "${pid_of[b]}"
	await grep -q "moved to another network namespace" a.log
	! wait "${pid_of[a]}" || fail "it reported success"
}

ping_works_over_ipv6() {
	needs_ipv6
	start_pair
	floods a 2001:db8::2
	pings b 2001:db8::1 -s 9000 -W 60
	floods a "$(status '.hosts[] | select(.name == "b").gid')%ib0"
}

listens() {
	[[ $(at "$1" ss -Hltun "sport = :$2") ]]
}

iperf3_works() {
	start_pair
	behind b iperf3 --server --one-off >server
	await listens b 5201
	at a iperf3 --client 192.0.2.2 --bytes 64M --json >client
	wait $!
	at_least "$(jq .end.sum_sent.bytes client)" $((64 << 20))
	at_least "$(status '.hosts[] | select(.name == "b").counters.bytes_received')" $((32 << 20))
}

tcp_carries_every_byte_through_faults() {
	start_pair --fault drop=1%,reorder=1%,duplicate=1% --seed 1
	head -c 1M /dev/urandom >sent
	behind b nc -l -p 7000 >received </dev/null
	await listens b 7000
	at a nc -q 0 192.0.2.2 7000 <sent
	wait $!
	cmp sent received
}

a_missing_neighbour_is_reported() {
	start_pair
	at a ping -n -c 1 -W 60 192.0.2.9 >out || true
	contains "$(<out)" "Destination Host Unreachable"
}

later_addresses_and_gateways_work() {
	start_pair
	at b ip address add 192.0.2.77/24 dev ib0
	await pings a 192.0.2.77
	at b ip address add 198.51.100.1/32 dev lo
	at a ip route add 198.51.100.0/24 via 192.0.2.2
	await pings a 198.51.100.1
	at b ip link set ib0 down
	await is_unknown 192.0.2.77
	at b ip link set ib0 up
	await pings a 192.0.2.2
}

# hears GROUP: prints the first datagram, while host a keeps sending.
hears() {
	behind b python3 -c '
import socket, struct, sys
group = socket.getaddrinfo(sys.argv[1], 7000)[0]
s = socket.socket(group[0], socket.SOCK_DGRAM)
s.bind(("", 7000))
index = struct.pack("i", socket.if_nametoindex("ib0"))
address = socket.inet_pton(group[0], sys.argv[1])
if group[0] == socket.AF_INET6:
    s.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, address + index)
elif address[0] >> 4 == 14:
    s.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, address + bytes(4) + index)
print(s.recv(99).decode())' "$1" >heard
	behind a python3 -c '
import socket, sys, time
s = socket.socket(socket.getaddrinfo(sys.argv[1], 7000)[0][0], socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"ib0")
while s.sendto(b"hello", (sys.argv[1], 7000)):
    time.sleep(0.02)' "$1"
	await test -s heard
	kill $!
	equals "$(<heard)" hello
	await eval '! listens b 7000'
}

broadcast_and_multicast_arrive() {
	start_pair
	for group in 192.0.2.255 255.255.255.255 239.1.2.3 ${has_ipv6:+ff15::1234}; do
		hears "$group"
	done
}

is_unknown() {
	[[ ! $(status ".ipoib[] | select(.address == \"$1\")") ]]
}

# rping_works ADDRESS
rping_works() {
	behind b "$VERBENA" run --host b -- rping -s -a "$1" -C 3
	"$VERBENA" wait --listen 7174
	at a "$VERBENA" run --host a -- rping -c -V -a "$1" -C 3
	wait $!
}

# Prints the addresses of host a's GID, and the source that rdma_cm chooses before host b.
ask_libraries() {
	at a "$VERBENA" run --host a -- python3 -c '
import ctypes as c, socket, struct, sys
gid, ips = socket.inet_pton(socket.AF_INET6, sys.argv[2]), c.create_string_buffer(8)
print(c.CDLL(sys.argv[1]).ib_at_ips_by_gid(gid, ips, 2, None), socket.inet_ntoa(ips.raw[:4]))
cm, id = c.CDLL("librdmacm.so.1"), c.c_void_p()
peer = struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton("192.0.2.2"))
assert not cm.rdma_create_id(None, c.byref(id), None, 0x106)
assert not cm.rdma_resolve_addr(id, None, peer, 1000)
print(socket.inet_ntoa(c.string_at(id.value + 4 * c.sizeof(id) + 4, 4)))' \
		"${VERBENA%/*}/compat/libibat.so" "$(status '.hosts[] | select(.name == "a").gid')"
}

addresses_resolve_while_the_interface_lasts() {
	start_pair
	equals "$(ask_libraries)" $'2 192.0.2.1\n192.0.2.1'
	rping_works 192.0.2.2
	[[ ! $has_ipv6 ]] || rping_works 2001:db8::2
	behind b "$VERBENA" cmpost --host b
	"$VERBENA" wait --listen 4096
	at a "$VERBENA" cmpost --host a -c -a 192.0.2.2
	wait $!
	matches "$("$VERBENA" status)" "b +${pid_of[b]} +0xffff +192.0.2.2/24"

	kill -KILL "${pid_of[b]}"
	await is_unknown 192.0.2.2
	expect 255 "$VERBENA" run --host a -- rping -c -a 192.0.2.2 -C 1
	contains "$err" RDMA_CM_EVENT_ADDR_ERROR
}

has_no_carrier() {
	[[ $(at "$1" ip link show ib0) == *NO-CARRIER* ]]
}

it_recovers_from_faults() {
	start_pair
	floods a 192.0.2.2
	"$VERBENA" fault link down b
	await has_no_carrier b
	! pings a 192.0.2.2 -W 0.1 || fail "a ping crossed a link that is down"
	"$VERBENA" fault link up b
	await is_ready b 2
	await pings a 192.0.2.2

	"$VERBENA" fault qp error "$(status '.qps[] | select(.host == "b").qpn')"
	await pings a 192.0.2.2

	stop b
	start b 2
	await pings a 192.0.2.2
	[[ ! $has_ipv6 ]] || await pings a 2001:db8::2

	"$VERBENA" down
	! wait "${pid_of[a]}" || fail "it outlived the agent"
	contains "$(<a.log)" "verbena: "
}

start_opensm() {
	mkdir -p cache
	OSM_CACHE_DIR=$PWD/cache OSM_TMP_DIR=$PWD "$VERBENA" run --host manager -- \
		opensm --log_file "$PWD/opensm.log" -d 2 "$@" >opensm.out 2>&1 &
	opensm=$!
	await grep -qs "SUBNET UP" opensm.log
}

lid_of() {
	status ".hosts[] | select(.name == \"$1\").lid"
}

it_follows_opensm_and_its_lids() {
	local lid

	start_pair
	floods a 192.0.2.2
	lid=$(lid_of b)
	start_opensm --reassign_lids
	[[ $(lid_of b) != "$lid" ]]
	await pings a 192.0.2.2
	[[ ! $has_ipv6 ]] || await pings b 2001:db8::1
	start c 3
	floods c 192.0.2.2
	! grep ERR opensm.log || fail "OpenSM has logged an error"
	kill "$opensm"
	wait "$opensm"
	start d 4
	await pings d 192.0.2.2
}

a_partition_is_a_link_of_its_own() {
	start_agent
	launch a 1 --pkey 8001
	await grep -q "waits for the subnet manager to put the port in partition 0x8001" a.log
	printf '%s\n' 'Default=0x7fff, ipoib : ALL=full;' 'Own=1, ipoib, mtu=5 : ALL=full;' >partitions
	start_opensm --Pconfig partitions
	await is_ready a
	start b 2 --pkey 0x1
	start c 3
	contains "$(<a.log)" "MTU 4092"
	floods a 192.0.2.2 -s $((4092 - 28)) -M "do"
	! pings c 192.0.2.2 -W 0.1 || fail "a ping crossed partitions"
}

# shows FILTER FIELD...
shows() {
	tshark -n -r ipoib.pcap -Y "$1" -T fields "${@:2}" 2>/dev/null | sort -u
}

wireshark_decodes_it() {
	local address

	needs_ipv6
	start_pair --pcap ipoib.pcap
	floods a 192.0.2.2
	floods a 2001:db8::2
	address=$(printf %08x "$(status '.qps[] | select(.host == "b").qpn')")fe80000000000000
	address+=$(status '.hosts[] | select(.name == "b").guid[2:]')
	stop a
	stop b
	"$VERBENA" down
	equals "$(shows '_ws.malformed || _ws.expert.severity >= error' -e frame.number)" ""
	equals "$(shows 'arp.opcode == 2' -e arp.hw.type -e arp.hw.size -e arp.src.hw)" \
		$'32\t20\t'"$address"
	equals "$(shows 'arp.opcode == 1' -e infiniband.grh.dgid)" ff12:401b:ffff::ffff:ffff
	equals "$(shows 'icmpv6.type == 135' -e infiniband.grh.dgid -e icmpv6.checksum.status)" \
		$'ff12:601b:ffff::1:ff00:2\t1'
	at_least "$(shows 'icmp.type == 0' -e icmp.seq | wc -l)" 50
	equals "$(shows 'infiniband.mad.method == 0x81' -e infiniband.mad.attributeid | xargs)" \
		"0x0035 0x0038"
}

# From copies, because that user may be unable to read the build directory.
an_ordinary_user_can_do_it() {
	local home as_nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)

	"${as_nobody[@]}" true 2>/dev/null || skip "only root can change its user"
	"${as_nobody[@]}" unshare --map-current-user --net true || skip "no user namespaces"
	home=$(mktemp -d /tmp/vb-nobody.XXXXXX)
	# shellcheck disable=SC2064 # It is a local variable.
	trap "rm -rf $home" EXIT
	cp "$VERBENA" "$VERBENA"-{agent,ipoib} "${VERBENA%/*}/libverbena.so" "$home"
	chown -R 65534:65534 "$home"
	export VERBENA_DIR=$home/fabrics

	expect 1 "${as_nobody[@]}" "$home/verbena" ipoib
	matches "$err" "needs CAP_NET_ADMIN.*unshare --map-current-user --keep-caps --net"
	expect 0 "${as_nobody[@]}" unshare --map-current-user --keep-caps --net bash -ec '
		cd "$0"
		trap "./verbena down" EXIT
		./verbena ipoib --host a 192.0.2.1 >a &
		unshare --net ./verbena ipoib --host b 192.0.2.2 >b &
		until grep -qs ready a && grep -qs ready b; do sleep 0.01; done
		ping -n -c 1 -W 60 192.0.2.2' "$home"
}

clashes_are_explained() {
	start_agent
	start a 1 --interface storage
	expect 1 unshare --net "$VERBENA" ipoib --host a
	contains "$err" "host 'a' already has an interface in partition 0xffff, from process ${pid_of[a]}"
	expect 1 nsenter --target "${pid_of[a]}" --net "$VERBENA" ipoib --host b -i storage
	contains "$err" "there is already an interface storage"
}

refuses() {
	expect 2 "$VERBENA" ipoib "${@:2}"
	contains "$err" "$1"
}

bad_arguments_are_refused() {
	for address in 10.0.0 10.0.0.1/33 10.0.0.1/ 224.0.0.1 127.0.0.2 :: ::ffff:10.0.0.1 fd00::1/129; do
		refuses "is no unicast ADDRESS" "$address"
	done
	for pkey in 0 0x8000 10000 -1 default ''; do
		refuses "takes a P_Key" --pkey "$pkey"
	done
	refuses "up to 15" --interface 0123456789abcdef
	refuses "up to 15" --interface a/b
	refuses "needs an InfiniBand port" --profile e810
}

check ping_works_at_every_size
check the_mtu_is_one_that_can_be_carried
check it_ends_if_its_interface_is_moved
check checked ping_works_over_ipv6
check iperf3_works
check tcp_carries_every_byte_through_faults
check a_missing_neighbour_is_reported
check later_addresses_and_gateways_work
check broadcast_and_multicast_arrive
check addresses_resolve_while_the_interface_lasts
check it_recovers_from_faults
check it_follows_opensm_and_its_lids
check a_partition_is_a_link_of_its_own
check wireshark_decodes_it
check an_ordinary_user_can_do_it
check clashes_are_explained
check bad_arguments_are_refused
finish
