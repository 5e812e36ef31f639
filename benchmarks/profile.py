"""Where a step's time goes, by operator, and augmentation's share of it.

python -m benchmarks.profile CIFAR100_FOLDER [--method fixmatch] [--model resnet32] [--device cuda]
"""

import argparse

import torch

import ktgraph
from benchmarks.common import describe_machine, open_trainer, timed
from ktgraph.canonical import canonical
from ktgraph.training.plan import plan_of

STEPS, LENGTH = 20, 10**5

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cifar100")
    for name, default in (("method", "fixmatch"), ("model", "resnet32"), ("device", "cpu")):
        parser.add_argument(f"--{name}", default=default)
    arguments = parser.parse_args()
    describe_machine(arguments.device)
    data = ktgraph.load_data(arguments.cifar100, labels=4000, val=100)
    trainer = open_trainer(data, model=arguments.model, device=arguments.device)
    graph = canonical(ktgraph.load_graph(arguments.method).with_model(arguments.model))
    cohort = trainer.cohort([plan_of(graph)], 0, 0, LENGTH, 1, {})

    def steps():
        for _ in range(STEPS):
            cohort.advance(LENGTH)

    steps()
    whole = timed(steps)
    with torch.profiler.profile() as profiler:
        timed(steps)
    order = "self_cpu_time_total" if arguments.device == "cpu" else "self_device_time_total"
    print(profiler.key_averages().table(sort_by=order, row_limit=14))
    views = timed(lambda: [cohort.views.at(step, LENGTH) for step in range(100, 100 + STEPS)])
    print(f"{1000 * whole / STEPS:.2f} ms a step, of which augmentation is {views / whole:.1%}")
