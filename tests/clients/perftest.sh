#!/usr/bin/env bash
# The programs of the package perftest. Most of the time goes to their calibration of the clock,
# a fifth of a second for each row of results.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
# shellcheck source=../lib/pair.sh
source "$(dirname "$0")/../lib/pair.sh"

# perftest TEST [OPTION...]: the adapter must have carried all that the rows of results add up to.
perftest() {
	local options=" ${*:2} " rows=1 reported carried

	if [[ $options == *" -a "* ]]; then
		# From 2 bytes to 8 MiB, or to the MTU.
		rows=23
		[[ $options != *" UD "* ]] || rows=12
		set -- "$@" -n 20
	fi
	# Without -F, a calibration that other load has disturbed is fatal.
	run_pair "ib_$1" "${@:2}" -F

	awk '$1 ~ /^[0-9]+$/ && $2 ~ /^[0-9]+$/ { print $1 * $2 }' client >rows
	equals "$(wc -l <rows)" "$rows"
	reported=$(jq --slurp add rows)
	case $1 in
	atomic_*) at_least "$(status .counters.packets_received)" $((reported / 8)) ;;
	*)
		carried=$(($(bytes_from client) + $(bytes_from server)))
		at_least "$carried" "$reported"
		;;
	esac
	equals "$(status .counters.failed_completions)" 0
}

for operation in send write read atomic; do
	check perftest ${operation}_lat
	check perftest ${operation}_bw
	check checked perftest ${operation}_bw -b
	check checked perftest ${operation}_bw -q 8 -n 500
	check perftest ${operation}_bw -b -q 8 -n 500
done
# Each size is run once for each operation, and the extremes in both kinds of test.
for operation in send write read; do
	check perftest ${operation}_bw -a
	check perftest ${operation}_lat -s 8388608 -n 20
	check checked perftest ${operation}_lat -n 100
done
check checked perftest atomic_lat -A CMP_AND_SWAP
check checked perftest atomic_bw -A CMP_AND_SWAP
for test in send_lat send_bw read_lat read_bw; do
	check checked perftest $test -e
done
for test in send_lat send_bw write_lat write_bw; do
	check checked perftest $test -c UC
done
check checked perftest send_lat -c UD
check perftest send_lat -c UD -s 4096
check checked perftest send_bw -c UD
check perftest send_bw -c UD -a
check checked perftest send_bw -c UD -b
check checked perftest send_bw -c UD -q 8
check checked perftest send_bw --use-srq
check checked perftest send_lat -c XRC
check checked perftest write_bw -c XRC
finish
