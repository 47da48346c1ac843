#!/usr/bin/env bash
# Man pages and bash completion cover every subcommand and option that --help has.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

pages=$(dirname "$VERBENA")/packaging/man1

options_of() {
	"$VERBENA" "$1" --help | sed -n '/^Options:/,/^$/p' | grep -oP '^  (-., )?\K--[a-z0-9-]+'
}

# Leaves the page in $out, without its layout. In UTF-8, roff would spoil bare dashes and quotes.
render() {
	LC_ALL=C.UTF-8 MANWIDTH=80 expect 0 man --warnings=w --local-file "$pages/$1.1"
	equals "$err" ""
	out=$(tr -s ' \n' ' ' <<<"$out")
	contains "$(lexgrog "$pages/$1.1")" "\"$1 - "
}

has_a_page_that_says_what_the_help_does() {
	local line

	render "verbena-$1"
	while read -r line; do
		contains "${out//\`/}" "$line"
	done < <("$VERBENA" "$1" --help | sed -E 's/^Usage://; /^(Options|Examples):$/d; s/`//g' |
		tr -s ' ')
}

the_main_page_leads_to_every_subcommand() {
	render verbena
	for name in $(subcommands); do
		contains "$out" "verbena-$name(1)"
	done
	equals "$(find "$pages" -type f | wc -l)" $(($(subcommands | wc -l) + 1))
}

# An option that has been renamed must not live on in an example.
examples_use_only_options_that_exist() {
	local name word

	for name in $(subcommands); do
		"$VERBENA" "$name" --help | sed '1,/^Examples:/d'
	done | grep -oP 'verbena \K[a-z]+( (?!-- )[^ |&;)]+)*' | while read -ra words; do
		for word in "${words[@]:1}"; do
			[[ $word != --* ]] || options_of "${words[0]}" | grep -Fxe "${word%%=*}" ||
				fail "verbena ${words[*]}: there is no $word"
		done
	done
}

man_pages_need_a_directory() {
	expect 2 "$VERBENA" --man-pages
	expect 1 "$VERBENA" --man-pages no/such
	contains "$err" "cannot write no/such: No such file"
}

# offers LINE: what Tab at the end of LINE offers, sorted. Words are split as readline splits them.
offers() {
	# shellcheck disable=SC2016
	PATH=$(dirname "$VERBENA"):$PATH bash -c '
		source /usr/share/bash-completion/bash_completion
		source "$1"
		compopt() { :; } # It works only within readline.
		COMP_LINE=$2 COMP_POINT=${#2}
		read -ra COMP_WORDS < <(sed "s/[=:]\+/ & /g" <<<"$2")
		[[ $2 != *" " ]] || COMP_WORDS+=("")
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		$(complete -p verbena | cut -d " " -f 3) verbena
		printf "%s\n" "${COMPREPLY[@]}"' - "$top/packaging/completion.bash" "$1" 2>&1 |
		sort -u | paste -sd ' '
}

completes_with_its_options() {
	equals "$(offers "verbena $1 --")" "$(options_of "$1" | sort | paste -sd ' ')"
	contains " $(offers "verbena ${1%?}") " " $1 "
}

completes() {
	touch notes.txt
	equals "$(offers "$1")" "$2"
}

completes_running_fabrics() {
	start_agent
	equals "$(offers "verbena status --fabric ")" "$VERBENA_FABRIC"
}

for subcommand in $(subcommands); do
	check has_a_page_that_says_what_the_help_does "$subcommand"
	check completes_with_its_options "$subcommand"
done
check the_main_page_leads_to_every_subcommand
check examples_use_only_options_that_exist
check man_pages_need_a_directory
check completes "verbena --v" --version
check completes "verbena help doc" doctor
check completes "verbena nonsense --" ""
check completes "verbena run --direct-copy " "auto off on"
check completes "verbena run --direct-copy=o" "off on"
check completes "verbena run --check=" "pedantic races"
check completes "verbena run --host " ""
check completes "verbena run --pcap no" notes.txt
check completes "verbena run --profile conn" "connectx3 connectx6 connectx6-roce connectx7"
check completes "verbena run --host a=::1 --check --dir" --direct-copy
check completes "verbena run --host a=::1 --check ibv_rc_p" ibv_rc_pingpong
check completes "verbena run --fabric=a -- ibv_rc_p" ibv_rc_pingpong
check completes "verbena run --fabric=a -- verbena doc" doctor
check completes "verbena cmpost -n " ""
check completes "verbena doctor ibv_rc_p" ibv_rc_pingpong
check completes "verbena explain mr-stale-l" mr-stale-lkey
check completes "verbena profiles e810 mt" mthca
check completes "verbena fault --json p" "partition power"
check completes "verbena fault link --fabric a " "down up"
check completes "verbena fault partition " ""
check completes_running_fabrics
finish
