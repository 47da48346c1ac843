#!/usr/bin/env bash
# The checker as its user meets it: the options, the reports, the examples and the manual.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

here=$(realpath "$(dirname "$0")")
bugs=$(dirname "$VERBENA")/examples/bugs
repeats=$(dirname "$VERBENA")/tests/check/repeats

# line_of TEXT FILE
line_of() {
	grep -n -F -- "$1" "$2" | cut -d: -f1
}

a_report_has_the_values_the_history_and_the_fix() {
	local source=$here/../../examples/bugs/stale_key.c

	expect 0 "$VERBENA" run --check -- "$bugs/stale_key"
	matches "$err" "^==[0-9]+== error \[mr-stale-lkey\] ibv_post_send: .*lkey 0x[0-9a-f]+ belongs"
	matches "$err" "posted at +post_write loopback.h:[0-9]+
 +main stale_key.c:$(line_of post_write "$source")
  deregistered at +main stale_key.c:$(line_of ibv_dereg_mr "$source")
  registered at .*
  fix: keep the region"
}

# example NAME RULE: checking changes nothing that the program sees, and is silent when off.
example() {
	local unchecked

	expect 0 "$VERBENA" run -- "$bugs/$1"
	equals "$err" ""
	unchecked=$out
	expect 9 "$VERBENA" run --error-exitcode 9 -- "$bugs/$1"
	equals "$out" "$unchecked"
	equals "$(grep -o '^==[0-9]*== [a-z]* \[[a-z-]*\]' .err | cut -d' ' -f2-)" "error [$2]"
}

a_hang_is_explained_while_it_lasts() {
	local status=0

	"$VERBENA" run --error-exitcode 9 -- "$bugs/never_armed" 2>log &
	await grep -qs 'error \[cq-not-armed\]' log
	kill $!
	wait $! || status=$?
	equals "$status" 9
}

repeats_are_folded_by_place() {
	local first second

	first=$(line_of 'First place' "$here/repeats.c") second=$(line_of 'Second place' "$here/repeats.c")
	expect 0 "$VERBENA" run --report found -- "$repeats"
	equals "$(grep -c 'error \[mr-access-flags\]' .err)" 2
	contains "$err" "repeated [mr-access-flags] 100 times in all at register_wrongly repeats.c:"
	equals "$(jq -c 'select(.rule == "mr-access-flags") | [.type, .count, .stacks[0].frames[1].line]' found)" \
		"[\"finding\",1,$first]"$'\n'"[\"finding\",1,$second]"$'\n'"[\"repeated\",100,$first]"
}

# These names are permanent.
the_report_is_json_lines_and_grows() {
	mkdir elsewhere
	expect 0 "$VERBENA" run --report found -- true
	equals "$(<found)" ""
	# shellcheck disable=SC2016 # The inner shell expands it.
	expect 0 "$VERBENA" run --report found -- sh -c 'cd elsewhere && "$0" && "$0"' "$bugs/off_by_one"
	equals "$(jq -c '[.type, .count]' found)" $'["finding",1]\n["repeated",2]'
	equals "$(jq -sc '.[0] | [keys_unsorted, (.stacks[0], .stacks[0].frames[0] | keys_unsorted)]' found)" \
		"$(jq -nc '["version type severity rule count pid time_ms call message request qp stacks fix host suppression",
			"label pid frames", "function file line module address"] | map(split(" "))')"
	equals "$(jq -sc '.[1] | [.version, .severity, .rule, .call, .stacks[].label]' found)" \
		'[1,"error","mr-bounds","ibv_post_send","posted","registered"]'
}

a_strange_name_stays_text() {
	local name=$'a"b\\\e[2J\xff\n'

	objcopy --strip-all "$bugs/stale_key" "$name"
	expect 0 "$VERBENA" run --report found -- "./$name"
	matches "$err" 'posted at +a"b\\\?\[2J.\?\+0x[0-9a-f]+'
	equals "$(jq '.stacks[0].frames[0] | .line == null and (.module | endswith("a\"b\\\u001b[2J?\n"))' found)" true
}

# shellcheck disable=SC2016 # The inner shell expands these.
the_exit_code_covers_every_process() {
	expect 7 "$VERBENA" run --error-exitcode=7 -- sh -c '("$0"; true) 2>&-; exit 0' "$bugs/stale_key"
	expect 7 "$VERBENA" run --error-exitcode=7 -- \
		sh -c '"$0" run --error-exitcode=8 "$1"; exit 0' "$VERBENA" "$bugs/stale_key"
	expect 3 "$VERBENA" run --error-exitcode=7 -- sh -c 'exit 3'
	expect 127 "$VERBENA" run --error-exitcode=7 -- ./missing
	equals "$(TMPDIR=$PWD "$VERBENA" run --error-exitcode=7 true && ls)" ""
}

# shellcheck disable=SC2016
signals_pass_through() {
	local status=0

	"$VERBENA" run --error-exitcode 7 -- sh -c 'trap "exit 5" USR1; echo >ready; while :; do sleep 0.01; done' &
	await test -s ready
	kill -USR1 $!
	wait $! || status=$?
	equals "$status" 5
	expect 143 "$VERBENA" run --error-exitcode 7 -- sh -c 'kill $$'
	# Without that option, the command becomes the program.
	equals "$(sh -c 'echo $$; exec "$0" run --check sh -c "echo \$\$"' "$VERBENA" | uniq | wc -l)" 1
}

# suppresses PRINTF_FORMAT: the warning that is left is no reason to fail.
suppresses() {
	# shellcheck disable=SC2059
	printf "$1" >known
	expect 0 "$VERBENA" run --error-exitcode 9 --suppress known -- "$repeats"
	[[ $err != *"error ["* ]] || fail "$err"
	matches "$err" "warning \[device-limit\].*suppressed \[mr-access-flags\] 100 times.* by line"
}

suppresses_from_utf16() {
	printf '\xef\xbb\xbf# Notepad\r\nmr-access-flags:main\r\n' | iconv -f UTF-8 -t UTF-16LE >known
	expect 0 "$VERBENA" run --error-exitcode 9 --suppress known -- "$repeats"
}

suppresses_only_what_matches() {
	printf 'mr-access-flags:register\nmr-bounds:*\n' >known
	expect 9 "$VERBENA" run --error-exitcode 9 --suppress known -- "$repeats"
	[[ $err != *suppressed* ]] || fail "$err"
}

# refuses MESSAGE OPTION...
refuses() {
	printf '# Comment\r\n\r\nmr-stael-lkey:main\r\n' >typo
	printf 'leak:\n' >empty
	expect 2 "$VERBENA" run "${@:2}" -- touch ran
	contains "$err" "$1"
	[[ ! -e ran ]]
}

env_exports_the_checker() {
	eval "$("$VERBENA" env --report found)"
	(cd / && "$bugs/stale_key")
	equals "$(jq -r .rule found)" mr-stale-lkey
}

an_error_is_printed_without_the_reporter() {
	cp "$(dirname "$VERBENA")"/{verbena,verbena-agent,libverbena.so} .
	expect 125 ./verbena run --error-exitcode 9 -- "$bugs/stale_key"
	contains "$err" "cannot run verbena-report"
	expect 0 ./verbena run --check -- "$bugs/stale_key"
	matches "$err" "error \[mr-stale-lkey\] .*cannot run verbena-report"
}

explain_prints_a_page() {
	expect 0 "$VERBENA" explain '[mr-stale-lkey]'
	matches "$out" "^mr-stale-lkey: .*\(error\).*IBV_WC_LOC_PROT_ERR.*Fix: keep the region"
	expect 2 "$VERBENA" explain mr-stale
	contains "$err" "'mr-stale' is no rule"
}

the_manual_is_in_step() {
	"$VERBENA" explain | diff -u <(sed '1,/^\$ verbena explain$/d; $d' "$here/../../docs/rules.md") -
	equals "$("$VERBENA" explain --markdown | grep -c '^### ')" "$("$VERBENA" explain | grep -c '^  ')"
}

every_rule_has_a_scenario() {
	local rule count=0

	for rule in $("$VERBENA" explain | awk '/^  / { print $1 }'); do
		grep -q "\"$rule\"" "$here"/*.c || fail "no scenario for $rule"
		count=$((count + 1))
	done
	at_least "$count" 50
}

check a_report_has_the_values_the_history_and_the_fix
check example off_by_one mr-bounds
check example reused_buffer send-buffer-changed
check example stale_key mr-stale-lkey
check example wrong_psn psn-mismatch
check a_hang_is_explained_while_it_lasts
check repeats_are_folded_by_place
check the_report_is_json_lines_and_grows
check a_strange_name_stays_text
check the_exit_code_covers_every_process
check signals_pass_through
check suppresses 'mr-access-flags:register_*\n'
check suppresses 'mr-access-flags:repeats.c'
check suppresses 'mr-access-flags'
check suppresses '*:register_wrongly'
check suppresses '\xef\xbb\xbf# Known\r\n\r\n\t[MR_ACCESS_FLAGS] :\xc2\xa0"repeats" # Why\r\n'
check suppresses 'leak:*\rmr-access-flags:ibv_reg_mr\r'
check suppresses_from_utf16
check suppresses_only_what_matches
check refuses "typo:3: 'mr-stael-lkey' is no rule" --suppress typo
check refuses "empty:1: no pattern" --suppress empty
check refuses "missing: No such file" --suppress missing
check refuses "a regular file" --suppress .
check refuses "has a NUL byte" --suppress /bin/true
check refuses "cannot write the report to no/where" --report no/where
check refuses "takes on, pedantic, races or off" --check=loud
check refuses "a number from 1 to 255" --error-exitcode 256
check env_exports_the_checker
check an_error_is_printed_without_the_reporter
check explain_prints_a_page
check the_manual_is_in_step
check every_rule_has_a_scenario
finish
