#!/usr/bin/env bash
# --fault and --seed on the command line: specs, calls, MADs, captures, the checker and the recipes.
# $BUILD is the build directory.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"
# shellcheck source=../lib/rdma_pair.sh
source "$(dirname "$0")/../lib/rdma_pair.sh"

top=$(realpath "$(dirname "$0")/../..")
programs=$(realpath "${BUILD:?}/tests/faults")

# refuses FAULT ACCEPTED
refuses() {
	expect 2 "$VERBENA" run --fault "lazy,$1" -- true
	equals "$(wc -l <<<"$err")" 1
	contains "$err" "in place of '$1'"
	contains "$err" "$2"
}

bad_seed_and_bad_variable_are_refused() {
	expect 2 "$VERBENA" env --seed -1
	contains "$err" "--seed is '-1'"
	VERBENA_FAULT=drop expect 2 "$VERBENA" run -- true
	contains "$err" "VERBENA_FAULT is 'drop'"
}

seed_is_printed_once_and_only_when_it_matters() {
	expect 0 "$VERBENA" run --fault drop=1% -- "$VERBENA" run -- printenv VERBENA_SEED
	equals "$err" "verbena: to repeat these faults, use --seed $out"
	expect 0 "$VERBENA" env --fault lazy
	contains "$out" "export VERBENA_SEED='${err##* }'"
	expect 0 "$VERBENA" run --fault drop=1% --seed 0 -- ibv_devinfo
	equals "$err" ""
	expect 0 "$VERBENA" run --fault delay=1ms -- ibv_devinfo
	equals "$err" ""
	expect 0 "$VERBENA" run -- env VERBENA_FAULT=lazy ibv_devinfo
	matches "$err" "--seed [0-9]+$"
}

options_add_up_and_replace_what_is_inherited() {
	VERBENA_FAULT=lazy expect 0 "$VERBENA" env --fault delay=1us --fault rate=1Gbit
	contains "$out" "export VERBENA_FAULT='delay=1us,rate=1Gbit'"
}

every_call_fails_in_its_own_way() {
	local names batch

	names=$(grep -oP 'X\(\K(ibv|rdma)_\w+' "$top/src/control/settings/injection.h")
	at_least "$(wc -l <<<"$names")" 80
	while read -r batch; do
		expect 0 "$VERBENA" run --fault "${batch// /=EXDEV,}=EXDEV" -- "$programs/calls"
		equals "$(sed 's/_ex$//' .out | sort)" "$(xargs -n 1 <<<"$batch" | sort)"
	done < <(xargs -n 8 <<<"$names")
}

# strikes TIMES FIRST COUNT
strikes() {
	start_agent
	expect 0 "$VERBENA" run --fault "ibv_create_qp=EXDEV@$1" -- "$programs/calls"
	equals "$err" "verbena: injected ibv_create_qp=EXDEV@$2"
	equals "$(grep -c ibv_create_qp <<<"$out")" "$3"
	equals "$(status .counters.injected_failures)" "$3"
}

# findings FILE: the rules and severities in a report.
findings() {
	jq -r 'select(.type == "finding") | "\(.severity) \(.rule) \(.call)"' "$1" | sort -u
}

checker_calls_a_failed_call_injected() {
	expect 0 "$VERBENA" run --check --report report \
		--fault ibv_post_send=EXDEV,ibv_reg_mr=EXDEV,rdma_listen=EXDEV -- "$programs/calls"
	equals "$(findings report | grep -E 'post_send|reg_mr|listen')" \
		"$(printf 'warning injected-fault %s\n' ibv_post_send ibv_reg_mr rdma_listen)"
}

# checker_blames_injection SERVERS_FAULT CLIENTS_FAULT CHECKED_HOST...
checker_blames_injection() {
	local port host
	local -A check=([server]=off [client]=off)

	for host in "${@:3}"; do
		check[$host]=on
	done
	export VERBENA_SEED=1 VERBENA_REPORT=$PWD/report
	port=$(free_port)
	VERBENA_FAULT=$1 VERBENA_CHECK=${check[server]} on_host server ibv_rc_pingpong -p "$port" &
	await listens_or_died $! "$port"
	VERBENA_FAULT=$2 VERBENA_CHECK=${check[client]} on_host client ibv_rc_pingpong -p "$port" \
		127.0.0.1 &
	wait $! && fail "the client has not failed"
	await grep -qs injected-fault report
	equals "$(findings report | cut -d ' ' -f 1,2 | sort -u)" "warning injected-fault"
}

# Each side has an address of its own, and with "udp" a fabric too.
cmpost_pair() {
	local server_options=(--host "server=$server_address") client_options=(--host client)
	local net=127.$((SRANDOM % 100 + 100)).$((SRANDOM % 256)) address=$server_address

	if [[ $1 == udp ]]; then
		address=$net.1
		server_options=(--roce "$address")
		client_options=(--roce "$net.2" --fabric "$VERBENA_FABRIC-far")
	fi
	start_agent
	"$VERBENA" cmpost "${server_options[@]}" "${@:2}" --seed 1 -n 100 >server 2>&1 &
	await rdma_listens_or_died $! 4096
	expect 0 "$VERBENA" cmpost "${client_options[@]}" "${@:2}" --seed 1 -n 100 \
		-c --count 0 --cm-timeout 14 -a "$address"
	wait $! || fail "$(<server)"
}

# With --count 0 there are MADs alone, so all that is counted has befallen those.
connections_survive_faulty_mads() {
	local counter

	cmpost_pair "$1" --fault drop=5%,reorder=10%,duplicate=10%,corrupt=5%,delay=100us
	for counter in drops reorders duplicates corruptions delays; do
		at_least "$(status ".counters.injected_$counter")" 1
	done
}

port_errors() {
	"$VERBENA" run --host "$1" -- \
		cat /sys/class/infiniband/verbena0/ports/1/counters/port_rcv_errors
}

corruption_is_captured_and_counted() {
	local port corrupted

	port=$(free_port)
	start_agent
	on_host server ibv_rc_pingpong -p "$port" -n 20 -m 1024 &
	server=$!
	await listens_or_died $server "$port"
	VERBENA_FAULT=corrupt=5% VERBENA_SEED=1 VERBENA_PCAP=$PWD/wire.pcapng \
		run_client ibv_rc_pingpong -p "$port" -n 20 -m 1024 127.0.0.1
	corrupted=$(status .counters.injected_corruptions)
	at_least "$corrupted" 1
	# The server may have left before the last of them came.
	at_least "$(port_errors server)" 1
	at_least "$corrupted" "$(port_errors server)"
	equals "$(port_errors client)" 0
	expect 1 "$top/tests/capture/count-frames" wire.pcapng
	contains "$err" "has the wrong ICRC"
}

# recipe TITLE [COUNTER LEAST]...
recipe() {
	awk -v title="## Recipe: $1" '
		/^## / { is_ours = $0 == title }
		/^```$/ { is_code = 0 }
		is_ours && is_code
		/^```sh$/ { is_code = 1 }' "$top/docs/faults.md" >recipe
	start_agent
	PATH=$(dirname "$VERBENA"):$PATH VERBENA_SEED=1 expect 0 sh -e recipe
	shift
	while (($#)); do
		at_least "$(status ".counters.$1")" "$2"
		shift 2
	done
}

check refuses drop=1 "a percentage"
check refuses drop=101% "a percentage"
check refuses delay=50 "in ns, us, ms or s"
check refuses rate=10GB/s "in kbit, Mbit or Gbit"
check refuses loss=1% "drop=, reorder="
check refuses ibv_ack_cq_events=EIO "a call that can fail"
check refuses ibv_reg_mr=NOMEM "an errno"
check refuses ibv_reg_mr=ENOMEM@0 "@N"
check refuses send=SUCCESS "REM_ACCESS_ERR"
check refuses recv=RETRY_EXC_ERR "LOC_LEN_ERR or LOC_PROT_ERR"
check bad_seed_and_bad_variable_are_refused
check seed_is_printed_once_and_only_when_it_matters
check options_add_up_and_replace_what_is_inherited
check every_call_fails_in_its_own_way
check strikes 3 3 1
check strikes 2-4 2 3
check checker_calls_a_failed_call_injected
check checker_blames_injection none send=RNR_RETRY_EXC_ERR@3 client
check checker_blames_injection none send=REM_ACCESS_ERR@3 client
check checker_blames_injection none send=REM_INV_REQ_ERR@3 server
check checker_blames_injection recv=LOC_LEN_ERR@3 none server client
check checker_blames_injection recv=LOC_PROT_ERR@3 none client
check checker_blames_injection none drop=100% client
check connections_survive_faulty_mads ring
check connections_survive_faulty_mads udp
check corruption_is_captured_and_counted
check recipe "a bad network" injected_drops 1 failed_completions 1
check recipe races injected_delays 1000
finish
