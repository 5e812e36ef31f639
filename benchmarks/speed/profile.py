"""Where a step's time goes, by operator, and augmentation's share of it."""

import torch

import ktgraph
from benchmarks.common import describe_machine, open_trainer, timed
from ktgraph.engine.plan import plan_of
from ktgraph.graph.canonical import canonical

STEPS, LENGTH = 20, 10**5


def main(cifar100: str, method: str = "fixmatch", model: str = "resnet32", device: str = "cpu"):
    describe_machine(device)
    data = ktgraph.load_data(cifar100, labels=4000, val=100)
    trainer = open_trainer(data, model=model, device=device)
    graph = canonical(ktgraph.load_graph(method).with_model(model))
    cohort = trainer.cohort([plan_of(graph)], 0, 0, LENGTH, 1, {})

    def steps():
        for _ in range(STEPS):
            cohort.advance(LENGTH)

    steps()
    whole = timed(steps)
    with torch.profiler.profile() as profiler:
        timed(steps)
    order = "self_cpu_time_total" if device == "cpu" else "self_device_time_total"
    print(profiler.key_averages().table(sort_by=order, row_limit=14))
    views = timed(lambda: [cohort.batches.at(step, LENGTH) for step in range(100, 100 + STEPS)])
    print(f"{1000 * whole / STEPS:.2f} ms a step, of which augmentation is {views / whole:.1%}")
