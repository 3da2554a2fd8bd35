"""Outlier Exposure in PyTorch. Takes one job as JSON from run.py, and prints one JSON line.

`plain` is float32 in the default layout. `tuned` is channels-last under bfloat16 autocast, and
`compiled` adds torch.compile. All three hold their data on the device.
"""

import sys
import time
from pathlib import Path

import numpy as np
import peer_networks
import timing
import torch
from torch.nn import functional

GPU = torch.cuda.is_available()
torch.set_default_device("cuda" if GPU else "cpu")
torch.backends.cudnn.benchmark = True
CENTRE, SPREAD = torch.tensor([[125.3, 123.0, 113.9], [63.0, 62.1, 66.7]])


class Peer:
    def __init__(self, net, mode, steps):
        self.tuned = mode != "plain"
        self.layout = torch.channels_last if self.tuned else torch.contiguous_format
        self.model = peer_networks.build(net).to(memory_format=self.layout)
        self.forward = self.model
        if mode == "compiled":
            self.forward = torch.compile(self.model, mode="max-autotune")
        self.sgd = torch.optim.SGD(
            self.model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, nesterov=True
        )
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.sgd, steps)

    def logits(self, images, autocast):
        x = ((images - CENTRE) / SPREAD).movedim(3, 1).contiguous(memory_format=self.layout)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
            return self.forward(x).float()

    def train(self, images, labels):
        n, size = images.shape[:2]
        ys, xs = torch.arange(size) + torch.randint(9, (2, n, 1))
        xs = torch.where(torch.rand(n, 1) < 0.5, xs, xs.flip(1))
        framed = functional.pad(images, (0, 0, 4, 4, 4, 4))
        crops = framed[torch.arange(n).view(n, 1, 1), ys.unsqueeze(2), xs.unsqueeze(1)]
        known, unknown = self.logits(crops, self.tuned).split([len(labels), n - len(labels)])
        loss = functional.cross_entropy(known, labels) - 0.5 * unknown.log_softmax(1).mean()
        self.sgd.zero_grad()
        loss.backward()
        self.sgd.step()
        self.schedule.step()

    @torch.inference_mode()
    def infer(self, images, autocast=False):
        parts = torch.as_tensor(images).split(256)
        return torch.cat([self.logits(part, autocast) for part in parts]).cpu().numpy()


def wait():
    if GPU:
        torch.cuda.synchronize()


def step(net, mode, size, batch, steps, repeats, **_):
    peer = Peer(net, mode, 1000)
    images = torch.randint(256, (sum(batch), size, size, 3), dtype=torch.uint8)
    labels = torch.randint(10, batch[:1])

    def train(count):
        for _ in range(count):
            peer.train(images, labels)
        wait()

    train(1)
    result = {"first_step_at": time.time()}
    result["images_per_s"] = steps * sum(batch) / timing.median(lambda: train(steps), repeats)
    result["peak_bytes"] = torch.cuda.max_memory_allocated() if GPU else timing.peak_host_bytes()
    if mode == "tuned":
        from torch.utils.flop_counter import FlopCounterMode

        peer.model.eval()
        result["scoring"] = timing.scoring(
            lambda x: np.linalg.norm(peer.infer(x, autocast=True), axis=1), size
        )
        with FlopCounterMode(display=False) as counter:
            peer.logits(images[:2], False).sum().backward()
        result["flop_per_image"] = counter.get_total_flops() / 2
    return result


def matmul(size):
    a = torch.randn(size, size, dtype=torch.bfloat16)
    return {"flop_per_s": 2 * size**3 / timing.median(lambda: (a @ a, wait()), 9)}


def quality(data, seed, scores_file):
    """ResNet-9/16 for 4 epochs of 128 + 256 images. Saves its best score, −‖logits‖."""

    def read(name, key="images"):
        return torch.as_tensor(np.load(Path(data, f"{name}.npz"))[key])

    torch.manual_seed(seed)
    images, labels, pool = read("cifar10_train"), read("cifar10_train", "labels"), read("outliers")
    per_epoch = len(images) // 128
    peer, began = Peer("resnet9_16", "tuned", 4 * per_epoch), time.perf_counter()
    for _ in range(4):
        for rows in torch.randperm(len(images))[: 128 * per_epoch].view(-1, 128):
            outliers = pool[torch.randint(len(pool), (256,))]
            peer.train(torch.cat([images[rows], outliers]), labels[rows])
    wait()
    seconds = time.perf_counter() - began
    peer.model.eval()
    logits = {p.stem[4:]: peer.infer(read(p.stem)) for p in Path(data).glob("ood_*.npz")}
    logits["test"] = peer.infer(read("cifar10_test"))
    np.savez(scores_file, **{name: -np.linalg.norm(f, axis=1) for name, f in logits.items()})
    right = logits["test"].argmax(1) == read("cifar10_test", "labels").cpu().numpy()
    return {"train_seconds": seconds, "accuracy": 100 * right.mean()}


if __name__ == "__main__":
    timing.serve(sys.argv[1], step, matmul, quality)
