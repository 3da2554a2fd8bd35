"""The JPEG pipeline against a torchvision DataLoader, each with one worker on one core (Linux).

python benchmarks/pipeline.py PHOTOS      # class folders of JPEGs; needs torchvision
"""

import os
import sys
import tempfile
from pathlib import Path

import timing

BATCH = 50


def ours(folder, min_area):
    from vpc_jax import mesh
    from vpc_jax.data import order, sources, views
    from vpc_jax.training.feeds import Feed

    source = sources.open_source(folder).labelled()
    feed = Feed(source, views.View(224, 0.875), mesh.create(), 0, 1, min_area)
    return feed.inputs(order.Stream(0, BATCH), range(len(source) // BATCH))


def peer(folder, min_area, normalise):
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224)] if min_area < 1 else [v2.Resize(256), v2.CenterCrop(224)]
    steps.append(v2.ToImage())
    if normalise:
        steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45] * 3, [0.22] * 3)]
    photos = datasets.ImageFolder(folder, v2.Compose(steps))
    return iter(torch.utils.data.DataLoader(photos, BATCH, shuffle=True, num_workers=1))


def rate(batches):
    for _ in range(10):  # Past the start, and past what was read ahead meanwhile.
        next(batches)
    seconds, count = timing.timed(lambda: sum(1 for _ in zip(range(50), batches, strict=False)))
    return BATCH * count / seconds


def repeated(photos, scratch, times):
    (folder := Path(scratch, str(times))).mkdir()
    for index in range(times):
        (folder / str(index)).symlink_to(Path(photos).absolute())
    return str(folder)


def main(photos):
    with tempfile.TemporaryDirectory() as scratch:
        timing.heading("copies of the photos", "peak MB over one epoch")
        for times in (1, 10):
            folder = repeated(photos, scratch, times)
            timing.row(times, f"{timing.child(__file__, '--epoch', folder)[1]:.0f}")
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        timing.heading("images/s", "ours", "peer", "our lead", "peer left as uint8", "our lead")
        for name, min_area in (("test view", 1.0), ("random crop", 0.08)):
            own = rate(ours(folder, min_area))
            peers = [rate(peer(folder, min_area, normalise)) for normalise in (True, False)]
            timing.row(
                name, f"{own:.0f}", *(x for p in peers for x in (f"{p:.0f}", f"{own / p:.2f}"))
            )


if __name__ == "__main__":
    if sys.argv[1] == "--epoch":
        print(sum(1 for _ in ours(sys.argv[2], 1.0)))
    else:
        main(sys.argv[1])
