#!/bin/sh
# A fake test runner. Its argument is the shard to run.
set -e
mkdir -p reports
for test in parse format; do
	sleep 0.2
	echo "ok $test-$1" | tee -a reports/results.txt
done
