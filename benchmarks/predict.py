"""`predict` on 10,000 and 100,000 PNG files, beside the same network in PyTorch, start included.

python benchmarks/predict.py RUN      # RUN is from configs/bench.py; needs torchvision
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import timing
from PIL import Image


def peer(folder, output):
    import peer_networks
    import torch
    from torchvision import datasets, transforms

    net = peer_networks.build("resnet9_16").eval().to(memory_format=torch.channels_last)
    images = datasets.ImageFolder(folder, transforms.PILToTensor())
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        batches = torch.utils.data.DataLoader(images, 256, num_workers=1)
        scores = torch.cat([net(x / 64.0 - 2).float().norm(dim=1) for x, _ in batches])
    np.savetxt(output, scores)


def main(run):
    timing.heading("images", "input", "ours, s", "peer, s", "our lead", "ours, MB", "peer, MB")
    with tempfile.TemporaryDirectory() as scratch:
        pixels, output = timing.random_images(1000, 32), f"{scratch}/out.csv"
        for index, image in enumerate(pixels):
            Image.fromarray(image).save(f"{scratch}/{index}.png")
        command = ["-m", "vpc_jax.main", "predict", f"--workdir={run}", f"--output={output}"]
        for count in (10_000, 100_000):
            (folder := Path(scratch, str(count), "all")).mkdir(parents=True)
            for index in range(count):
                os.link(f"{scratch}/{index % 1000}.png", folder / f"{index}.png")
            own = timing.child(*command, f"--input={folder.parent}")
            other = timing.child(__file__, folder.parent, output)
            cells = own[0], other[0], other[0] / own[0], own[1], other[1]
            timing.row(count, "PNG files", *(f"{x:.1f}" for x in cells))
        for count in (10_000, 100_000):
            np.savez(f"{scratch}/all.npz", images=np.broadcast_to(pixels[0], (count, 32, 32, 3)))
            seconds, peak = timing.child(*command, f"--input={scratch}/all.npz")
            timing.row(count, ".npz", f"{seconds:.1f}", "", "", f"{peak:.1f}", "")


if __name__ == "__main__":
    (peer if len(sys.argv) == 3 else main)(*sys.argv[1:])
