# Completion for the verbena command. It learns subcommands, options and their values from --help.
# shellcheck shell=bash

# Adds those of the words on stdin, one a line, that start with $cur.
_verbena_offer() {
	local word

	while IFS= read -r word; do
		[[ $word && $word == "$cur"* ]] && COMPREPLY+=("$word")
	done
	return 0
}

# Each option of the subcommand, as "-n, --connections N" or "--check[=pedantic]".
_verbena_options() {
	sed -nE '/^Options:/,/^$/s/^  ((-., )?--[^ ]+( [^ ]+)?) .*/\1/p' <<<"$help"
}

# _verbena_value_of OPTION: what the help calls its value. Fails if it takes none.
_verbena_value_of() {
	local spelling

	while IFS= read -r spelling; do
		if [[ $spelling == "$1, "*" "* || $spelling == "$1"[\ []* ||
			$spelling == *", $1"[\ []* ]]; then
			[[ $spelling == *--*" "* ]] && echo "${spelling##* }" || echo "[${spelling#*[}"
			return
		fi
	done < <(_verbena_options)
	return 1
}

# _verbena_values NAME SYNTAX: completes the value of an option, or the operands of a subcommand.
_verbena_values() {
	case $1 in
	--profile | profiles) _verbena_offer < <("$verbena" profiles | awk 'NR > 1 { print $1 }') ;;
	--fabric) _verbena_offer < <(command ls "${VERBENA_DIR:-/tmp/verbena-$EUID}") ;;
	explain) _verbena_offer < <("$verbena" explain | awk '/^  / { print $1 }') ;;
	esac 2>/dev/null
	# Words in lower case stand for themselves.
	_verbena_offer < <(tr -cs 'A-Za-z0-9-' '\n' <<<"$2" | grep -x '[a-z][a-z0-9-]*')
	if [[ $2 == *PROGRAM* ]]; then
		compopt -o filenames 2>/dev/null
		_verbena_offer < <(compgen -c -- "$cur")
	fi
	[[ $2 != *FILE* ]] || _filedir
}

# Sets $operands to the indexes in $words of the operands, up to the one at the cursor.
_verbena_find_operands() {
	local index options_ended=false

	for ((index = 2; index <= cword; index++)); do
		if [[ $options_ended == true || ${words[index]} != -* ]]; then
			operands+=("$index")
		elif [[ ${words[index]} == -- ]]; then
			options_ended=true
		elif [[ $(_verbena_value_of "${words[index]}") == [^[]* ]]; then
			((index++))
		fi
	done
}

# A description may list forms, such as "  link down|up [HOST...]   pull a cable". Prints the next
# word of those that the operands so far have begun.
_verbena_next_in_forms() {
	local form place last=$((${#operands[@]} - 1))

	while read -ra form; do
		for ((place = 0; place < last; place++)); do
			[[ "|${form[place]}|" == *"|${words[operands[place]]}|"* ]] || continue 2
		done
		echo "${form[last]}"
	done < <(sed -nE '/^Options:/q; s/^  ([a-z|-]+( [a-z|-]+)*) .*/\1/p' <<<"$help")
}

# _verbena_command INDEX: leaves the rest to the completion of the command at that index.
_verbena_command() {
	local offset=0 index rest

	# Unlike $words, COMP_WORDS is split at '=' and ':'.
	for ((index = 0; index < $1; index++)); do
		for ((rest = ${#words[index]}; rest > 0 && offset < COMP_CWORD; offset++)); do
			((rest -= ${#COMP_WORDS[offset]}))
		done
	done
	_command_offset "$offset"
}

_verbena() {
	# shellcheck disable=SC2034 # _init_completion sets them all.
	local cur prev words cword split verbena=$1 help syntax operands=() value

	_init_completion -s -n : || return
	verbena=${verbena/#\~\//$HOME/}
	if ((cword == 1)) || [[ $cword == 2 && $prev == help ]]; then
		_verbena_offer < <("$verbena" --help 2>/dev/null |
			sed -n '/^Subcommands:/,/^$/s/^  \([^ ]*\) .*/\1/p')
		((cword == 2)) || _verbena_offer < <(printf '%s\n' help --help --version --man-pages)
		return
	fi
	if [[ ${words[1]} == --man-pages ]]; then
		_filedir -d
		return
	fi
	help=$("$verbena" help "${words[1]}" 2>/dev/null) || return 0
	syntax=$(sed -n '1s/.*\[OPTIONS\]//p' <<<"$help")
	_verbena_find_operands

	if [[ $syntax == *COMMAND* ]] && ((${#operands[@]})); then
		_verbena_command "${operands[0]}"
	elif value=$(_verbena_value_of "$prev") && [[ $split == true || $value != \[* ]]; then
		_verbena_values "$prev" "$value"
	elif [[ $cur == -* ]]; then
		_verbena_offer < <(_verbena_options | grep -oe '--[a-z0-9-]*')
	elif ((${#operands[@]})); then
		_verbena_values "${words[1]}" "$syntax $(_verbena_next_in_forms)"
	fi
}

complete -F _verbena verbena
