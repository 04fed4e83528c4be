#!/bin/sh
# usage: traffic.sh DEVICE...
# Moves checked data over each device of the running daemon. rxed and the verifier are on the path.
# The programs run under $EMULATOR, if that is set.
set -eu
port=18600

listening() { cat /proc/net/tcp* | grep -q ":$(printf %04X "$port") 0*:0000 0A"; }
listening_cm() { rxed status --json | grep -q "\"port\": $port"; }

end() {
	program=$(command -v "$1")
	shift
	# shellcheck disable=SC2086 # it may be empty
	exec rxed run --only "$device" -- ${EMULATOR-} "$program" "$@" -p "$port"
}

# pair READY SERVER-ARGUMENTS CLIENT-ARGUMENTS COMMAND...
# shellcheck disable=SC2086 # the arguments are lists
pair() {
	ready=$1 server_arguments=$2 client_arguments=$3 port=$((port + 1))
	shift 3
	end "$@" $server_arguments &
	server=$!
	until $ready; do
		kill -0 $server || { wait $server; exit 1; }
		sleep 0.1
	done
	(end "$@" $client_arguments) || { status=$?; kill $server 2>/dev/null || :; exit $status; }
	wait $server
}

for device in "$@"; do
	pair listening '--listen 127.0.0.1' 127.0.0.1 verifier --rounds 4
	pair listening '--listen 127.0.0.1' 127.0.0.1 verifier --rounds 4 --events --seed 2
	pair listening '' 127.0.0.1 ibv_rc_pingpong -g 1 -c -n 20 -s 20000
	[ "$device" = erdma_0 ] || pair listening '' 127.0.0.1 ibv_ud_pingpong -g 1 -c -n 20
	pair listening_cm -s -c rping -a 127.0.0.1 -C 10 -S 5000 -V
	echo "traffic on $device: done"
done
