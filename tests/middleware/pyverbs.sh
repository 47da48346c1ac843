#!/usr/bin/env bash
# rdma-core's own test suite, from the package python3-pyverbs.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

suite=/usr/share/doc/rdma-core/tests
here=$(realpath "$(dirname "$0")")
allowed_skips=$here/pyverbs-skips.txt

unpack_suite() {
	[[ -d $suite ]] || fail "$suite is missing: does dpkg leave out /usr/share/doc?"
	cp -r "$suite" tests
	gunzip tests/*.gz
	rm tests/test_{mlx5,efa,cuda}*.py
}

suite_passes_and_skips_only_what_is_listed() {
	unpack_suite
	export VERBENA_CHECK=on VERBENA_REPORT=$PWD/findings
	alone /usr/bin/python3 -W ignore::DeprecationWarning "$here/pyverbs-runner.py"
	grep '^skipped' outcomes >skips || true
	if grep -vEf <(grep '^[^#]' "$allowed_skips") skips; then
		fail "these skips are not in $allowed_skips"
	fi
	at_least "$(grep -c '^passed' outcomes)" 135
	adapter_delivered_messages 1000
	# It makes calls and requests fail on purpose. The checker must explain each, and see no more.
	jq -r 'select(.severity == "error").rule' findings >errors
	contains "$(<errors)" mr-stale-rkey
	lacks 'completion-failed|send-buffer-changed|mr-in-use|mr-unmapped|not-armed|not-acked' errors
}

suite_passes_on_the_second_device() {
	export VERBENA_DEVICES=2
	unpack_suite
	alone /usr/bin/python3 -W ignore::DeprecationWarning "$here/pyverbs-runner.py" --dev verbena1
	at_least "$(grep -c '^passed' outcomes)" 135
	at_least "$(status '.hosts[] | select(.name == "client").ports[1].counters.packets_received')" 1000
}

check suite_passes_and_skips_only_what_is_listed
check suite_passes_on_the_second_device
finish
