"""Our logits against the PyTorch originals', on real photos.

python benchmarks/pretrained.py PHOTOS [NAME ...]      # needs timm and transformers

A NAME without a slash is a timm architecture with random weights.
"""

import sys
import tempfile

import numpy as np
import timm
import torch
import transformers
from timing import heading, row

from vpc_jax import mesh
from vpc_jax.data.sources import open_source
from vpc_jax.data.views import View
from vpc_jax.evaluation.scorer import Scorer, Settings
from vpc_jax.models import classifier, pretrained, warm_start

NAMES = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "google/vit-base-patch16-224"]


def original(name, scratch):
    """The PyTorch model as a function to logits, and the name under which we load it."""
    if name.startswith("timm/"):
        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval(), name
    if "/" in name:
        model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
        return lambda x: model(x).logits, name
    model = timm.create_model(name)
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.weight.data.uniform_(0.5, 1)
        norm.momentum = 1.0
    model(torch.randn(4, 3, 224, 224))  # Gives the running statistics real values.
    timm.models.save_for_hf(model, scratch, safe_serialization=True)
    return model.eval(), scratch


photos, view = open_source(sys.argv[1]).labelled().sample(16), View(224, 0.875)
heading("model", "largest difference", "largest logit")
for name in sys.argv[2:] or NAMES:
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        theirs, where = original(name, scratch)
        checkpoint = pretrained.load(where)
        pixels = (photos.read(np.arange(16), view)[0] / 255 - checkpoint.mean) / checkpoint.std
        expected = theirs(torch.tensor(pixels).float().movedim(3, 1)).numpy()
    blank = classifier.Description("", {"kind": "linear"}, range(1000), *view)
    model = classifier.Classifier(warm_start.described_as(blank, checkpoint))
    warm_start.start_from(model, checkpoint)
    logits = Scorer(model, view, Settings(dtype="float32"), 16, mesh.create())(photos, True)[
        "logits"
    ]
    row(name, f"{np.abs(logits - expected).max():.1e}", f"{np.abs(expected).max():.1f}")
