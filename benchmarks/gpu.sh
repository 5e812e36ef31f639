#!/usr/bin/env bash
# All that needs a GPU, most important first. Run it from the repository's root:
#   benchmarks/gpu.sh CIFAR100_FOLDER OUT_FOLDER [tests] [speed] [profile] [cost] [cifar] [search]
# `cifar` trains the known methods and paper 1's graph from scratch, and `search` adds a searched row to that table.
# Each works for at most $PIECE seconds, saves, and exits with 75 if there is more to do: then run it again.
# The work is kept in $RUNS, and pretrained teachers in ktgraph's cache. $OPTIONS are added to both commands.
set -euo pipefail
data=$1 out=$2
shift 2
export PYTHONPATH="src:.${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
mkdir -p "$out"
table=${RUNS:-results}/cifar100-resnet32
methods=supervised,pseudo-label,pi-model,mean-teacher,fixmatch,examples/paper1-10000-labels.yaml
unfinished=75

piece() {
    local status=0
    # shellcheck disable=SC2086
    timeout --foreground --kill-after 40 "${PIECE:-540}" python3 -m ktgraph compare --data "$data" --out "$table" \
        --labels 2000,10000 --model resnet32 --aux-models resnet18,wrn28_2,wrn28_6,ema --steps "${STEPS:-30000}" \
        --device cuda "$@" ${OPTIONS:-} || status=$?
    if [ -e "$table/table.md" ]; then cp "$table"/table.{md,csv} "$out"; fi
    case $status in
        124 | 137) echo "Unfinished: run this part again." && return $unfinished ;;
        *) return $status ;;
    esac
}

tests() { python3 -m pytest -q tests/devices/test_cuda.py; }
speed() { python3 -m benchmarks speed training "$data" --device cuda; }
profile() { python3 -m benchmarks speed profile "$data" --device cuda; }
cost() { python3 -m benchmarks speed papers "$data" --device cuda; }
cifar() { piece --methods "$methods"; }
search() { piece --methods "$methods,searched-2" --strategy asha --trials "${TRIALS:-100}"; }

[ $# -gt 0 ] || set -- tests speed profile cost cifar search
for part in "$@"; do
    "$part" 2>&1 | tee -a "$out/$part.log"
done
