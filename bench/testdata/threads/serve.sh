#!/bin/sh
# serve.sh redis|memcached COMMAND...: runs a server, gives it 50,000 requests, and has it end.
set -eu
kind=$1
shift
rm -f socket pid
if [ "$kind" = redis ]; then "$@" >/dev/null & else "$@" -P pid & fi
until [ -S socket ]; do sleep 0.01; done
if [ "$kind" = redis ]; then
	redis-benchmark -s socket -q -n 50000 -r 10000 -t set >/dev/null
	redis-cli -s socket shutdown nosave
else
	python3 store.py
	kill "$(cat pid)"
fi
wait
echo served
