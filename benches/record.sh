#!/bin/bash
# Compares `ptslice record` with stock perf in the emulated guest. Usage: benches/record.sh [PTSLICE [RUNS]]
set -euo pipefail
ptslice=$(realpath "${1:-target/release/ptslice}")
runs=${2:-3}
perf=$("$ptslice" vm setup --perf | awk '$1 == "perf" {print $2}')
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
cd "$place"
paused=intel_pt/mtc_period=9,aux-action=start-paused/k
window() { echo "syscalls:sys_enter_$1/aux-action=resume/,syscalls:sys_exit_$1/aux-action=pause/"; }
median() { sort -n | awk '{all[NR] = $1} END {print all[int((NR + 1) / 2)]}'; }
seconds() { local TIMEFORMAT=%R; { time "$@" > /dev/null 2>&1; } 2>&1; }

"$ptslice" vm run -- true
for _ in $(seq "$runs"); do
    seconds "$ptslice" record --vm -s newuname -- uname >> ours
    rm -rf perf.data
    seconds "$ptslice" vm run -o perf.data -- \
        "$perf" record -o perf.data --kcore -e "$paused,$(window newuname)" uname >> theirs
done
echo "one uname from start to finish, seconds: ptslice $(median < ours), perf $(median < theirs)"

# The load prints the CPU time that its parent, the recorder, used meanwhile.
cat > load <<'LOAD'
used() { cat /proc/"$PPID"/task/*/schedstat | awk '{sum += $1} END {printf "%d", sum / 1e6}'; }
before=$(used)
dd if=/dev/zero of=/dev/null bs=1 count=40000 2> /dev/null
echo $(($(used) - before))
LOAD
for sizes in 4M,2M 128K,128K; do
    trace=${sizes%,*} samples=${sizes#*,}
    rm -rf ours theirs ./*.data
    for run in $(seq "$runs"); do
        "$ptslice" vm run -o "ours$run.data" -- "$ptslice" record --no-report -o "ours$run.data" \
            --buffer "$trace" --sample-buffer "$samples" -s read,write -- sh load >> ours 2> /dev/null
        "$ptslice" vm run -o "theirs$run.data" -- "$perf" record -o "theirs$run.data" -N -m "$samples,$trace" \
            -e "$paused,$(window read),$(window write)" sh load >> theirs 2> /dev/null
    done
    for who in ours theirs; do
        losses=$(for data in "$who"?*.data; do "$perf" script -i "$data" -D --no-itrace 2> /dev/null; done |
            grep -acE 'PERF_RECORD_LOST:|PERF_RECORD_AUX .*\[T' || true)
        echo "draining $trace buffers, $([ $who = ours ] && echo ptslice || echo perf):" \
            "$(median < $who) ms of CPU time, $losses losses in $runs runs"
    done
done
