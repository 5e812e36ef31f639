"""Two ways to train one graph without ktgraph's engine.

The plain loop is what public implementations do: NCHW, fp32 (mixed precision on a GPU), every node that has an
incoming edge is trained, each makes one pass over all its tensors, and the loss is read back every step.
The careful loop is the best of stock PyTorch: channels-last, bf16, fused SGD, `torch.compile` (with CUDA graphs
on a GPU), no dead nodes, no gradients for sources and no host reads.
"""

import copy

import torch
from PIL import Image
from torch.nn import functional as F
from torchvision.transforms import v2

from benchmarks.baselines import models
from ktgraph.graph.canonical import canonical


class PlainLoop:
    careful = False

    def __init__(self, graph, inputs, classes, device):
        self.graph, self.device = graph, torch.device(device)
        self.edges = [edge for edge in graph.edges if not edge.is_cut]
        self.kinds = {node.name: graph.node(node.name).kind for node in graph.nodes}
        self.nets = {n.name: models.build(n.network, inputs, classes) for n in graph.nodes if n.network}
        self.nets |= {n.name: copy.deepcopy(self.nets[n.follows]) for n in graph.nodes if n.follows}
        for name, net in self.nets.items():
            kind = self.kinds[name]
            net.to(device).train(kind in ("trained", "ema")).requires_grad_(kind == "trained")
            if self.careful:
                net.to(memory_format=torch.channels_last)
        parameters = [p for net in self.nets.values() for p in net.parameters() if p.requires_grad]
        self.optimiser = torch.optim.SGD(
            parameters, 0.01, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=self.careful or None
        )
        self.receives = {
            name: {e.view or "labelled" for e in self.edges if e.receiver == name} for name in self.nets
        }
        self.teaches = {name: {source_of(e) for e in self.edges if e.source == name} for name in self.nets}

    def outputs(self, name, batch):
        return passed(self.nets[name], batch, sorted(self.receives[name] | self.teaches[name]))

    def loss(self, batch, labels, progress):
        with torch.autocast(
            self.device.type, torch.bfloat16, self.careful or self.device.type == "cuda", False
        ):
            logits = {name: self.outputs(name, batch) for name in self.nets}
        total = 0
        for edge in self.edges:
            receiver = logits[edge.receiver][edge.view or "labelled"].float()
            gate = {"positive_linear": progress, "negative_linear": 1 - progress}.get(edge.gate, 1)
            if edge.source == "label":
                each = F.cross_entropy(receiver, labels, reduction="none")
            else:
                source = logits[edge.source][source_of(edge)].detach().float().softmax(1)
                if edge.loss == "kl":
                    each = F.kl_div(receiver.log_softmax(1), source, reduction="none").sum(1)
                else:
                    each = F.cross_entropy(receiver, source.argmax(1), reduction="none")
                if edge.gate == "threshold":
                    gate = source.amax(1) > edge.threshold
            total = total + (gate * each).mean()
        return total

    def step(self, batch, labels, progress):
        loss = self.loss(batch, labels, progress)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        for node in self.graph.nodes:
            if node.follows:
                states = (
                    self.nets[node.name].state_dict().values(),
                    self.nets[node.follows].state_dict().values(),
                )
                for average, value in zip(*states, strict=True):
                    if average.is_floating_point():
                        average.lerp_(value, 0.01)
        if not self.careful:
            loss.item()

    @torch.no_grad()
    def predict(self, images):
        return torch.cat(
            [self.nets[self.graph.target].eval()(part).argmax(1) for part in images.split(256)]
        ).cpu()


class CarefulLoop(PlainLoop):
    careful = True

    def __init__(self, graph, inputs, classes, device, compiled=True):
        super().__init__(canonical(graph), inputs, classes, device)
        if compiled:
            mode = "reduce-overhead" if self.device.type == "cuda" else None
            self.loss = torch.compile(self.loss, mode=mode, dynamic=False)

    def outputs(self, name, batch):
        with torch.no_grad():
            logits = passed(self.nets[name], batch, sorted(self.teaches[name] - self.receives[name]))
        return logits | passed(self.nets[name], batch, sorted(self.receives[name]))


def source_of(edge):
    return "labelled" if edge.view == "labelled" else "source"


def passed(net, batch, names):
    if not names:
        return {}
    parts = net(torch.cat([batch[name] for name in names])).split([len(batch[name]) for name in names])
    return dict(zip(names, parts, strict=True))


def transforms(side):
    weak = [v2.RandomCrop(side, side // 8, padding_mode="reflect"), v2.RandomHorizontalFlip()]
    finish = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])]
    cutout = v2.RandomErasing(1.0, (0.01, 0.25), (1, 1))
    return v2.Compose([*weak, *finish]), v2.Compose([*weak, v2.RandAugment(2), *finish, cutout])


class PilViews(torch.utils.data.Dataset):
    """Each item is one image under the named views, augmented with PIL."""

    def __init__(self, images, labels, names):
        self.images, self.labels, self.names = images, labels, names
        self.weak, self.strong = transforms(images.shape[1])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        image = Image.fromarray(self.images[row])
        views = {name: (self.strong if name == "strong" else self.weak)(image) for name in self.names}
        return views, self.labels[row]


def pil_batches(images, labels, loop, batch_size, pool_ratio, workers):
    """An endless stream of batches from loader processes."""
    pool_names = sorted(set().union(*loop.receives.values(), *loop.teaches.values()) - {"labelled"})

    def loader(names, size):
        data = PilViews(images, labels, names)
        sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=size * 10**6)
        return iter(torch.utils.data.DataLoader(data, size, sampler=sampler, num_workers=workers))

    labelled, pool = (
        loader(["labelled"], batch_size),
        pool_names and loader(pool_names, batch_size * pool_ratio),
    )
    for views, classes in labelled:
        views |= next(pool)[0] if pool else {}
        yield {name: view.to(loop.device) for name, view in views.items()}, classes.to(loop.device)
