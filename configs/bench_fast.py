"""Our best short recipe on the real-image benchmark, from scratch.

    python -m vpc_jax.main --config=configs/bench_fast.py --config.data.dir=DATA

About 90 seconds on 2 CPU cores. docs/benchmarks.md describes DATA and gives the results, which
are not comparable with the paper's tables.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.load("bench")
    config.data.calibration_fraction = 0.02
    config.model.name = "resnet8_32"
    config.method.vpc.frame = "block"
    config.augment.shift = 2
    config.augment.fill = "reflect"
    config.augment.outlier_share = 0.3
    config.augment.outlier_sharpness = True
    config.train.epochs = 2.6
    config.train.outlier_batch_size = 64
    config.train.optimizer = "muon"
    config.train.schedule = "linear"
    config.train.warmup = 0.05
    config.eval.flip = True
    config.eval.detectors = ""  # They would take a pass over the training set.
    return config
