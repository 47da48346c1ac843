#!/usr/bin/env bash
# A cluster's ssh, which is to do what OpenSSH would.
# shellcheck disable=SC2016,SC2029 # The remote shell expands these.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

joins_the_words_for_a_shell() {
	equals "$(ssh node2 echo 'a   b' '"c   d";' hostname)" $'a b c   d\nnode2'
	equals "$(ssh node2 ssh node1 ssh localhost hostname)" node1
	equals "$(ssh -xq -o BatchMode=yes -p 22 "$(id -un)@NODE2" -T -- hostname -s)" node2
	equals "$(env -i /usr/bin/env "$(command -v ssh)" 10.0.0.2 hostname)" node2
	equals "$(ssh node2 "wc -c <<<$(printf '%0100000d' 0)")" 100001
	equals "$(ssh -q node2 <<<hostname | tail -n 1)" node2
}

has_the_environment_of_a_login() {
	equals "$(LOCAL=1 ssh node2 'echo ${LOCAL-no} ${TIME_LIMIT_S-no} $HOME $LC_ALL')" "no no $HOME C"
	matches "$(ssh node2 'echo $SSH_CONNECTION')" '^10\.0\.0\.1 [0-9]+ 10\.0\.0\.2 22$'
	equals "$(ssh node2 'ls /proc/self/fd' 7</dev/null | xargs)" "0 1 2 3"
	# glibc's posix_spawn() leaves its own two signals ignored, and lets nobody change that.
	matches "$(trap '' INT && ssh node2 grep SigIgn /proc/self/status)" ':.0{7}[01][08]0{7}$'
}

carries_the_streams() {
	head -c 3000000 /dev/urandom >noise
	# shellcheck disable=SC2094 # Both read it.
	ssh node2 cat <noise | cmp - noise
	expect 0 ssh node2 'echo out; echo err >&2; (sleep 0.1; echo late) &'
	equals "$out, $err" $'out\nlate, err'
	equals "$({ ssh -n node2 cat && cat; } <<<unread)" unread
	equals "$(ssh node2 yes | head -n 1 || true)" y
	equals "$(yes | ssh node2 head -n 1 || true)" y
	equals "$(ssh node2 hostname <&-)" node2
}

gives_the_status() {
	expect 17 ssh node2 exit 17
	expect 127 ssh node2 no-such-program
	expect 255 ssh node2 'kill -KILL $$'
	expect 255 ssh node3 true
	contains "$err" "Could not resolve hostname node3"
	expect 255 ssh -l no-such-user node2 true
	contains "$err" "Permission denied"
	expect 255 ssh -L 1:node2:1 node2 true
	contains "$err" "no option -L"
	expect 255 ssh
}

a_killed_client_closes_the_streams() {
	mkfifo input
	ssh node2 'touch started; cat; touch survived' <>input &
	await test -e started
	kill $!
	await test -e survived
}

a_terminal_carries_signals() {
	matches "$(ssh -qtt node2 'tty; echo $SSH_TTY' </dev/null)" '^/dev/pts/.*/dev/pts/'
	expect 1 ssh -t node2 tty
	contains "$err" "Pseudo-terminal will not be allocated"

	{ await test -e first && printf '\3'; } |
		expect 7 ssh -tt node2 'trap "exit 7" INT; touch first; sleep 600 & wait'
	ssh -tt node2 'trap "touch hung-up" HUP; touch second; sleep 600 & wait' &
	await test -e second
	kill -KILL $!
	await test -e hung-up
}

check inside "" joins_the_words_for_a_shell
check inside "" has_the_environment_of_a_login
check inside "" carries_the_streams
check inside "" gives_the_status
check inside "" a_killed_client_closes_the_streams
check inside "" a_terminal_carries_signals
finish
