#!/bin/sh
# run-and-check.sh COMMTRACE DIR HANG_TIMEOUT JOB...
#
# Traces the job and checks its trace. Exits with the job's code if that failed, and else with the check's.
commtrace=$1 dir=$2 hang_timeout=$3
shift 3
"$commtrace" run --overwrite --no-export --hang-timeout "$hang_timeout" --kill-on-hang -o "$dir" -- "$@"
job=$?
# A hang has been diagnosed already.
[ "$job" = 124 ] || "$commtrace" check "$dir"
check=$?
echo "The trace is in $dir"
exit $((job ? job : check))
