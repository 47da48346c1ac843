#!/usr/bin/env bash
# QEMU moves a running guest over rdma:, under its seccomp filter that forbids fork and exec.
# shellcheck source=unprivileged.sh
source "$(dirname "$0")/unprivileged.sh"

uri=rdma:127.0.0.2:4444

# A boot sector that prints "!" and then keeps changing the 64 KiB from 0x10000 on:
#	mov al, '!'; out 0xe9, al; mov ax, 0x1000; mov ds, ax
#	again: inc byte [bx]; add bx, 0x101; jmp again
write_disk() {
	printf '\xb0\x21\xe6\xe9\xb8\x00\x10\x8e\xd8\xfe\x07\x81\xc3\x01\x01\xeb\xf8' >disk
	truncate --size 510 disk
	printf '\x55\xaa' >>disk
	truncate --size 1M disk
}

# start_qemu NAME HOST OPTION...: with its monitor on NAME.in and NAME.out.
start_qemu() {
	mkfifo "$1.in"
	cp disk "$1.disk"
	"$VERBENA" run --host "$2" -- qemu-system-x86_64 -sandbox on,spawn=deny -nodefaults \
		-display none -accel tcg -m 64 -drive "file=$1.disk,format=raw" \
		-debugcon "file:$1.console" -monitor stdio "${@:3}" <>"$1.in" >"$1.out" &
}

tell() {
	echo "$2" >"$1.in"
}

# answers NAME QUESTION PATTERN
answers() {
	tell "$1" "$2"
	! grep -q "status: failed" "$1.out" || fail "the migration failed"
	grep -q "$3" "$1.out"
}

# migrates on|off: whether all of the guest's memory is registered at once, or chunk by chunk.
migrates() {
	local source target

	write_disk
	seq 4000000 >data
	start_agent
	start_qemu target target=127.0.0.2 -S -incoming "$uri"
	target=$!
	start_qemu source source=127.0.0.3 -device loader,file=data,addr=0x1000000,force-raw=on
	source=$!
	await grep -qs ! source.console
	expect 0 "$VERBENA" wait --listen 4444
	tell source "migrate_set_capability rdma-pin-all $1"
	tell source "migrate -d $uri"
	await answers source "info migrate" "status: completed"
	await answers target "info status" "status: paused.$"

	tell source $'pmemsave 0 0x4000000 source.ram\nquit'
	tell target $'pmemsave 0 0x4000000 target.ram\nquit'
	wait "$source"
	wait "$target"
	cmp source.ram target.ram
	cmp --ignore-initial 16M:0 --bytes 24M target.ram data
	at_least "$(status '.counters | .bytes_sent + .direct_bytes')" $((24 << 20))
}

check migrates off
check migrates on
check checked migrates off
finish
