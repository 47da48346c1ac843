#!/usr/bin/env bash
# The walk-through in docs/subnet.md: each line that starts with "$ " is run, and must print the
# lines that follow it, in their order, among others. "..." stands for any text.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

page=$(realpath "$(dirname "$0")/../../docs/subnet.md")

squeeze() {
	tr -s ' \t' ' ' | sed 's/^ //; s/ $//'
}

# prints COMMAND PATTERN. A reader takes a moment between commands, so this may be tried again.
prints() {
	eval "$1" >.printed 2>&1 || true
	# shellcheck disable=SC2053 # It is a pattern.
	[[ $(squeeze <.printed) == $2 ]]
}

# step COMMAND EXPECTED
step() {
	local pattern

	echo "$ $1"
	if [[ -z $2 ]]; then
		eval "$1"
		return
	fi
	pattern=$(squeeze <<<"$2" | sed 's/[][*?()\\]/\\&/g; s/\.\.\.*/*/g' | tr '\n' '*')
	trap 'cat .printed; end_jobs' EXIT
	await prints "$1" "*$pattern"
}

every_step_prints_what_the_page_says() {
	local line command='' expected='' steps=0

	mkdir bin
	ln -s "$VERBENA" bin/verbena
	PATH=$PWD/bin:$PATH
	while IFS= read -r -u 3 line; do
		if [[ $command && ($line == '$ '* || $line == '```') ]]; then
			step "$command" "$expected"
			command='' expected='' steps=$((steps + 1))
		fi
		if [[ $line == '$ '* ]]; then
			command=${line#'$ '}
		elif [[ $command ]]; then
			expected+=$line$'\n'
		fi
	done 3< <(sed -n '/^## A walk-through/,/^## /p' "$page")
	at_least "$steps" 25
}

check every_step_prints_what_the_page_says
finish
