#!/usr/bin/env bash
# `verbena report`.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

top=$(realpath "$(dirname "$0")/../..")
# As release 0.1.0 writes it, with no hosts: two processes make one mistake, six times in all.
old=$top/tests/cli/version-1.jsonl

# in_sarif FILE FILTER: applies FILTER to the run.
in_sarif() {
	"$VERBENA" report --format sarif "$1" | jq -r ".runs[0] | $2"
}

# in_junit FILE XPATH
in_junit() {
	"$VERBENA" report --format junit "$1" | xmllint --xpath "$2" -
}

opens_version_1() {
	expect 0 "$VERBENA" report "$old"
	equals "$err" ""
	matches "$out" '^error \[mr-stale-lkey\] ibv_post_send: qp 0x400.*seen +6 times'
	matches "$out" 'deregistered at +main \.\./src/stale_key\.c:12'
	matches "$out" 'suppressed \[object-busy\].*seen +2 times'
	equals "$(tail -n 1 .out)" "1 error, 1 warning, 1 suppressed"

	equals "$(in_sarif "$old" '[.results[] | .ruleId, .level, .occurrenceCount] | join(" ")')" \
		"mr-stale-lkey error 6 peer-gone warning 1"
	equals "$(in_sarif "$old" '.tool.driver.rules[.results[1].ruleIndex].id')" peer-gone
	equals "$(in_sarif "$old" '[.results[].locations[0].physicalLocation] | all')" true
	equals "$(in_junit "$old" 'concat(//@tests, //@failures, //@skipped, //failure/@type)')" \
		312mr-stale-lkey
}

# The compiler runs in a build directory, which is reached through a symbolic link.
paths_are_relative_to_the_working_directory() {
	local place='.physicalLocation | "\(.artifactLocation.uri):\(.region.startLine)"'

	mkdir -p "project/my src" project/build
	cp "$top"/examples/bugs/{stale_key.c,loopback.h} "project/my src"
	ln -s project link
	(cd link/build && cc -g "../my src/stale_key.c" -o relative -libverbs)
	cc -g "$PWD/link/my src/stale_key.c" -o absolute -libverbs
	cd project
	for program in build/relative ../absolute; do
		rm -f findings
		"$VERBENA" run --report findings "$program" || true
		matches "$(in_sarif findings ".results[0].locations[0] | $place")" \
			'^my%20src/loopback\.h:[0-9]+$'
		equals "$(in_sarif findings ".results[0].relatedLocations[1] | $place")" \
			"my%20src/stale_key.c:$(grep -n ibv_dereg_mr "my src/stale_key.c" | cut -d: -f1)"
		contains "$(in_junit findings 'string(//testcase/@name)')" " my src/loopback.h:"
	done
	cd build
	matches "$(in_sarif ../findings ".results[0].locations[0] | $place")" '^file:///.*/my%20src/'
}

a_job_has_its_hosts() {
	head -n 1 "$old" | jq -c '.host = "node1" | ., (.type = "repeated" | .count = 9 |
		.hosts = ["node1", "node3"])' >findings
	expect 0 "$VERBENA" report findings - <<<"$(head -n 1 "$old" | jq -c '.host = "node2"')"
	matches "$out" 'seen +10 times on node1, node3, node2'
	equals "$(in_sarif findings '.results[0].properties.hosts | join(" ")')" "node1 node3"
}

text_stays_text() {
	local text='<b a="1">&amp; ]]> é'

	head -n 1 "$old" | jq -c --arg text "$text" '.call = null | .message = $text, .message =
		"\u001b[2J\n\uffff [a](b) {0}" | .stacks[0].frames[0] += {function: $text, file: "a#?%:"}' \
		>findings
	equals "$(in_junit findings 'string(//failure/@message)')" "$text"
	contains "$(in_junit findings 'string(//testcase[2]/failure)')" "?[2J?? [a](b) {0}"
	contains "$(in_sarif findings '.results[0].message.text')" "$text"
	contains "$(in_sarif findings '.results[1].message.text')" '\[a\](b) {{0}}'
	equals "$(in_sarif findings '.results[0].locations[0].physicalLocation.artifactLocation.uri')" \
		a%23%3F%25%3A
	contains "$("$VERBENA" report findings)" "] ?[2J?"
	equals "$(in_junit findings '//testcase[1]/@name = //testcase[2]/@name')" false
}

an_empty_report_passes() {
	: >findings
	equals "$("$VERBENA" report findings)" "0 errors, 0 warnings, 0 suppressed"
	equals "$(in_sarif findings '.results | length')" 0
	equals "$(in_junit findings 'concat(//@tests, //@failures, count(//testcase/*))')" 100
}

# reads_alike FILTER...
reads_alike() {
	"$@" <"$old" >findings
	expect 0 "$VERBENA" report findings
	equals "$out$err" "$("$VERBENA" report "$old")"
}

leaves_out_a_torn_record_wherever_it_is_cut() {
	local line clean

	line=$(tail -n 1 "$old") clean=$("$VERBENA" report "$old")
	for length in 1 5 $(seq 11 13 $((${#line} - 1))); do
		printf '%s\n%s' "$(<"$old")" "${line:0:length}" >last
		printf '%s%s\n' "${line:0:length}" "$(<"$old")" >glued
		equals "$("$VERBENA" report last 2>note)" "$clean"
		contains "$(<note)" "line 6: this record is cut short"
		equals "$("$VERBENA" report glued 2>note)" "$clean"
	done
}

# refuses REASON FILTER...
refuses() {
	"${@:2}" <"$old" >findings
	expect 1 "$VERBENA" report --format junit findings
	contains "$err" "$1"
	equals "$out" ""
}

refuses_a_bad_command_line() {
	expect 2 "$VERBENA" report
	expect 2 "$VERBENA" report --format html "$old"
	contains "$err" "text, sarif or junit"
	expect 1 "$VERBENA" report absent
	contains "$err" "No such file"
	expect 1 "$VERBENA" report .
	contains "$err" "Is a directory"
}

check opens_version_1
check paths_are_relative_to_the_working_directory
check a_job_has_its_hosts
check text_stays_text
check an_empty_report_passes
check reads_alike sed 's/$/\r/'
check reads_alike sed 's/^/\n  /'
check reads_alike sed '1s/^/\xef\xbb\xbf$ cat findings.jsonl\n/'
check reads_alike head -c -1
check reads_alike iconv -t UTF-16
check reads_alike jq .
check reads_alike jq -s .
check leaves_out_a_torn_record_wherever_it_is_cut
check refuses "line 3: this is no record" sed '3s/.*/Segmentation fault/'
check refuses "line 2: this is no record" sed '2s/}$/,}/'
check refuses "line 4: this is no record" sed '4s/"rule"/"law"/'
check refuses "needs a later Verbena" sed '5s/"version":1/"version":2/'
check refuses "the file has none" echo "==1== error [mr-stale-lkey]"
check refuses "the file has none" head -c 100
check refuses "no text" gzip
check refuses_a_bad_command_line
finish
