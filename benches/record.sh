#!/bin/bash
# Compares `ptslice record` with stock perf in the emulated guest. Usage: benches/record.sh [PTSLICE [RUNS]]
set -euo pipefail
ptslice=$(realpath "${1:-target/release/ptslice}")
runs=${2:-3}
fetched() { "$ptslice" vm setup --perf | awk -v part="$1" '$1 == part {print $2}'; }
perf=$(fetched perf)
kernel=$(fetched kernel)
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
cd "$place"
paused=intel_pt/mtc_period=9,aux-action=start-paused/k
window() { echo "syscalls:sys_enter_$1/aux-action=resume/,syscalls:sys_exit_$1/aux-action=pause/"; }
median() { sort -n | awk '{all[NR] = $1} END {print all[int((NR + 1) / 2)]}'; }
seconds() { local TIMEFORMAT=%R; { time "$@" < /dev/null > /dev/null 2>&1; } 2>&1; }

# Removing the guest's link to its modules spares perf a slow walk over them.
stock() {
    rm -rf perf.data
    # shellcheck disable=SC2016 # The guest's shell expands it.
    "$ptslice" vm run "$@" -o perf.data -- sh -c 'rm "/lib/modules/$(uname -r)"; exec "$@"' - \
        "$perf" record -o perf.data --kcore -e "$paused,$(window newuname)" uname
}

ratio() { awk -v ours="$(median < "$1")" -v theirs="$(median < "$2")" \
    'BEGIN {printf "ptslice %.2f s, perf %.2f s, %.1f times as fast", ours, theirs, theirs / ours}'; }
one_uname() { "$ptslice" record --vm "$@" -s newuname -- uname; }

# A cache without saved boots makes the kernel as new as one that was just built.
first_boot() {
    rm -rf cache/boots
    PTSLICE_CACHE=$place/cache one_uname --kernel "$kernel" "$@"
}
mkdir cache
ln -s "$(dirname "$(fetched qemu)")" cache/qemu

"$ptslice" vm run -- true
for _ in $(seq "$runs"); do
    seconds one_uname >> ours
    seconds stock >> resumed
    seconds first_boot >> first
    seconds first_boot --append nokaslr >> first-nokaslr
    seconds stock --fresh-boot >> booted
done
echo "one uname from a saved boot: $(ratio ours resumed)"
echo "one uname on a new kernel, against booting and perf: $(ratio first booted)"
echo "the same, with nokaslr for ptslice: $(ratio first-nokaslr booted)"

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
        for data in "$who"?*.data; do "$ptslice" dump --records "$data"; done > records 2> /dev/null
        losses=$(grep -acE ' LOST |then full' records || true)
        echo "draining $trace buffers, $([ $who = ours ] && echo ptslice || echo perf):" \
            "$(median < $who) ms of CPU time; in $runs runs $(grep -ac sys_enter_ records) calls and $losses losses"
    done
done
