#!/bin/bash
# Usage: fuzz/run.sh SECONDS [TARGET..]. It needs cargo-fuzz. Findings go to fuzz/artifacts/TARGET.
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:?give the seconds for each target}
shift
(($#)) || set -- perf_data tracing_data packets flow kallsyms pack specs marks

# Sanitizers need a nightly compiler. Overflow checks and debug assertions are on.
flags=(--sanitizer none --debug-assertions --codegen-units 16)
for target in "$@"; do
    cargo fuzz run "${flags[@]}" "$target" -- -max_total_time="$seconds" -timeout=20 -print_final_stats=1
done
