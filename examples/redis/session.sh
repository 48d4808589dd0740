#!/bin/sh
# Starts a redis server on a socket file, gives it work, and shuts it down. With "save", it saves in the background meanwhile.
set -eu
dir=$(mktemp -d)
redis-server --port 0 --unixsocket "$dir/socket" --dir "$dir" --save '' --rdb-key-save-delay 1000000 >/dev/null &
trap 'rm -r "$dir"' EXIT
until [ -S "$dir/socket" ]; do sleep 0.1; done
{
	seq 100 | sed 's/.*/SET early:& &/'
	[ "${1-}" != save ] || echo BGSAVE
	seq 400 | sed 's/.*/SET late:& &/'
	seq 100 | sed 's/.*/DEL early:&/'
	echo SHUTDOWN NOSAVE
} | redis-cli -s "$dir/socket" >/dev/null 2>&1
wait
