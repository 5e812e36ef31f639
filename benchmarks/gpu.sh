#!/usr/bin/env bash
# All that needs a GPU, most important first. Run it from the repository's root:
#   benchmarks/gpu.sh CIFAR100_FOLDER OUT_FOLDER [tests] [speed] [profile] [cifar]
# The CIFAR-100 runs resume, so it can be stopped and run again.
set -euo pipefail
data=$1 out=$2
shift 2
export PYTHONPATH="src:.${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
mkdir -p "$out"

tests() { python3 -m pytest -q tests/training/test_cuda.py; }
speed() { python3 -m benchmarks.speed "$data" --device cuda; }
profile() { python3 -m benchmarks.profile "$data" --device cuda; }
cifar() {
    for labels in 2000 10000; do
        for method in supervised fixmatch mean-teacher pi-model pseudo-label; do
            python3 -m ktgraph train "$method" --data "$data" --labels "$labels" --model resnet32 \
                --steps "${STEPS:-20000}" --out "${RUNS:-results}/$method-$labels" --json |
                python3 -c "import json, sys; print('$method $labels', json.load(sys.stdin)['test_accuracy'])"
        done
    done
}

[ $# -gt 0 ] || set -- tests speed profile cifar
for part in "$@"; do
    "$part" 2>&1 | tee "$out/$part.log"
done
