"""Our engine beside the plain loop and the careful loop, in one run.

Every contender runs in a fresh process, since our allocator setting would help the others too. Our times
include augmentation; the baselines' do not, except in the column that says so.
"""

import itertools
import multiprocessing
import random
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

import ktgraph
from benchmarks.baselines.loops import CarefulLoop, PlainLoop, pil_batches, transforms
from benchmarks.common import LINEAR_HEADS, describe_machine, open_trainer, table, timed, train_all
from ktgraph.config.images import choose_augmentations
from ktgraph.devices.limits import keep_freed_memory
from ktgraph.engine.plan import plan_of
from ktgraph.graph.canonical import canonical
from ktgraph.inputs.augment import COLUMNS, augment

BATCH, POOL_RATIO = 64, 2
SAME_WORK = {"batch_size": BATCH, "pool_ratio": POOL_RATIO, "optimiser": "sgd"}  # as the baselines
SECONDS = 4.0  # for each timing of one graph, after its warm-up


def in_fresh_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=ktgraph.quiet) as pool:
        return pool.submit(work, *arguments).result()


def peak_megabytes(device):
    if device != "cpu":
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def seconds_a_step(step, warm_up=3, block=1):
    """The median over blocks of steps."""
    for _ in range(warm_up):
        step()
    times = []
    while sum(times) < SECONDS or len(times) < 3:
        times.append(timed(lambda: [step() for _ in range(block)]))
    return statistics.median(times) / block


def ready_made(shape, classes, device, careful=False):
    sizes = {"labelled": BATCH, **dict.fromkeys(("source", "weak", "strong"), BATCH * POOL_RATIO)}
    batch = {name: torch.randn(size, *shape, device=device) for name, size in sizes.items()}
    if careful and len(shape) == 3:
        batch = {name: view.to(memory_format=torch.channels_last) for name, view in batch.items()}
    return batch, torch.randint(classes, (BATCH,), device=device), torch.tensor(0.5, device=device)


def cifar(folder):
    return ktgraph.load_data(folder, labels=4000, val=100)


def baseline_step(kind, graph, folder, device):
    loop = (CarefulLoop if kind == "careful" else PlainLoop)(graph, 3, 100, device)
    batch, labels, progress = ready_made((3, 32, 32), 100, device, loop.careful)
    batches = itertools.repeat((batch, labels))
    if kind == "pil":
        splits = cifar(folder).split()
        rows, workers = splits.labelled, min(torch.get_num_threads(), 8)
        batches = pil_batches(splits.images[rows], splits.labels[rows], loop, BATCH, POOL_RATIO, workers)
    seconds = seconds_a_step(lambda: loop.step(*next(batches), progress), 5, 1 if device == "cpu" else 20)
    return seconds, peak_megabytes(device)


def our_step(graph, folder, device):
    model = graph.node(graph.target).model
    trainer = open_trainer(cifar(folder), model=model, device=device, **SAME_WORK)
    plan = plan_of(canonical(graph))
    cohort = trainer.cohort([plan], 0, 0, 10**5, 1, {})
    # Ten steps are augmented at a time, so every timing has ten.
    seconds = seconds_a_step(lambda: cohort.advance(10**5), 10, 10)
    passes = {key: 3 * sum(map(trainer.settings.batch_of, node.receives)) for key, node in plan.nodes.items()}
    operations = sum(
        2
        * trainer.models.profile(plan.nodes[key].model).multiply_adds
        * (passes[key] + sum(map(trainer.settings.batch_of, names)))
        for key, names in plan.source_only.items()
    )
    peak = peak_megabytes(device)
    matrix = torch.randn(*[2048 if device == "cpu" else 8192] * 2, device=device)
    matrix = matrix.bfloat16() if trainer.settings.precision == "bf16" else matrix
    rate = 2 * len(matrix) ** 3 / min(timed(lambda: matrix @ matrix) for _ in range(8))
    return seconds, peak, operations / seconds / rate


def one_graph(folder, device, careful):
    mutual = ktgraph.load_graph("supervised").with_node("a", "wrn28_2").with_node("b", "wrn28_2")
    mutual = mutual.with_edge("label", "a").with_edge("label", "b")
    for source, receiver in itertools.permutations(("target", "a", "b"), 2):
        mutual = mutual.with_edge(source, receiver, loss="kl", view="labelled")
    graphs = {"ResNet32": "supervised", "Mutual learning, 3 nodes": mutual, "FixMatch": "fixmatch"}
    ratios = []

    def row(title, method):
        graph = ktgraph.load_graph(method).with_model("resnet32")
        ours, peak, share = in_fresh_process(our_step, graph, folder, device)
        kinds = ("ready", "pil", "careful")[: 2 + careful]
        others = [in_fresh_process(baseline_step, kind, graph, folder, device) for kind in kinds]
        ratios.append(others[0][0] / ours)
        cells = [f"{1000 * seconds:.0f} ({seconds / ours:.2f}×)" for seconds, _ in others] + ["–"] * (
            not careful
        )
        return title, f"{1000 * ours:.1f}", *cells, f"{peak:,.0f} / {others[0][1]:,.0f}", f"{share:.0%}"

    header = (
        "ms a step",
        "ktgraph",
        "Plain",
        "Plain with PIL",
        "Careful",
        "Peak MB, ours / plain",
        "Of matrix rate",
    )
    table(header, itertools.starmap(row, graphs.items()))
    print(f"\nGeometric mean against the plain loop: {statistics.geometric_mean(ratios):.2f}×")


def drawn(space, model, count):
    """The first distinct graphs of a random search, as drawn: with their dead nodes."""
    generator, found = random.Random(0), {}
    while len(found) < count:
        combination = space.draw(generator)
        if form := space.graph(combination, model):
            found.setdefault(form, space.drawn_graph(combination, model))
    return list(found.values())


def our_search(source, options, graphs, steps):
    """Seconds a graph. Teachers are trained beforehand, here and in the baselines."""
    data = ktgraph.load_data(**source)
    trainer = open_trainer(data, steps=2, **SAME_WORK, **options)
    forms = list(map(canonical, graphs))
    train_all(trainer, forms, 2)
    shape = (3, 32, 32) if not trainer.models.backbones else trainer.models.input("linear").shape
    if options["model"] == "tiny":
        shape = (data.channels, *data.native_size)
    seconds = timed(lambda: train_all(trainer, forms, steps)) / len(graphs)
    return seconds, shape, len(data.classes), len(trainer.splits.val)


def baseline_search(careful, graphs, steps, shape, classes, validated, device):
    """Seconds a graph, from a few steps of each. On a CPU, compiling a graph takes longer than it saves."""
    batch, val, total = (
        ready_made(shape, classes, device, careful),
        torch.randn(validated, *shape, device=device),
        0,
    )
    for graph in graphs:
        loop = (
            CarefulLoop(graph, shape[0], classes, device, device != "cpu")
            if careful
            else PlainLoop(graph, shape[0], classes, device)
        )
        sample = 1 if device == "cpu" and timed(lambda loop=loop: loop.step(*batch)) > 0.05 else 20
        for _ in range(3 * (sample > 1)):
            loop.step(*batch)
        total += (
            timed(lambda loop=loop, sample=sample: [loop.step(*batch) for _ in range(sample)])
            * steps
            / sample
        )
        total += timed(lambda loop=loop: loop.predict(val))
    return total / len(graphs)


def searches(cases, device):
    def row(title, source, options, space, count, steps):
        graphs = drawn(space, options["model"], count)
        ours, *sizes = in_fresh_process(our_search, source, options | {"device": device}, graphs, steps)
        others = [
            in_fresh_process(baseline_search, careful, graphs, steps, *sizes, device)
            for careful in (False, True)
        ]
        return (
            title,
            count,
            steps,
            f"{3600 / ours:,.0f}",
            *(f"{3600 / s:,.0f} ({s / ours:.2f}×)" for s in others),
        )

    table(("Graphs an hour", "Graphs", "Steps", "ktgraph", "Plain", "Careful"), itertools.starmap(row, cases))


def space_a(folder, device, careful):
    source, (count, steps) = (
        {"source": folder, "labels": 4000, "val": 100},
        (24, 8) if device == "cpu" else (24, 400),
    )
    searches(
        [
            (
                "Paper 2's space A",
                source,
                {"model": "resnet32"},
                ktgraph.load_space("collaborative"),
                count,
                steps,
            )
        ],
        device,
    )


def small_models(folder, device, careful):
    def space(*models):
        return ktgraph.load_space("semi-supervised", aux_models=[*models, "ema"])

    digits, heads = (
        {"source": "digits", "labels": 30},
        {**LINEAR_HEADS, "aux_models": "linear,mlp", "pool_size": 100, "image_size": 64},
    )
    cases = [
        ("`tiny` on the digits", digits, {"model": "tiny"}, space("tiny"), 128, 60),
        ("Heads, 10 classes", digits, heads, space("linear", "mlp"), 256, 150),
        (
            "Heads, 100 classes",
            {"source": folder, "labels": 100, "val": 500},
            heads,
            space("linear", "mlp"),
            256,
            100,
        ),
    ]
    searches(cases, device)


def augmentation(folder, device, careful):
    images = np.array(cifar(folder).split().images[:1280])
    draws = np.random.default_rng(0).random((len(images), COLUMNS), np.float32)
    names = choose_augmentations(3, 32, {}, reframes=False)
    resident = torch.from_numpy(images).to(device)
    keep_freed_memory()
    ours = min(timed(lambda: augment(resident, draws, names, strong=True)) for _ in range(10))
    strong = transforms(32)[1]
    bytes_only = v2.Compose([t for t in strong.transforms if not isinstance(t, v2.ToDtype | v2.Normalize)])
    kinds = {
        "PIL images": list(map(Image.fromarray, images)),
        "tensors": torch.from_numpy(images).permute(0, 3, 1, 2),
    }
    theirs = {name: timed(lambda each=each: list(map(bytes_only, each))) for name, each in kinds.items()}
    rows = [("ktgraph", ours), *((f"torchvision on {name}", seconds) for name, seconds in theirs.items())]
    table(
        ("Strong augmentation", "µs an image"),
        ((n, f"{1e6 * s / len(images):.1f} ({s / ours:.1f}×)") for n, s in rows),
    )


PARTS = {"one-graph": one_graph, "search": space_a, "small": small_models, "augmentation": augmentation}


def main(cifar100: str, only: str = ",".join(PARTS), device: str = "cpu", compiled: bool = True):
    describe_machine(device)
    for part in only.split(","):
        PARTS[part](cifar100, device, compiled)
