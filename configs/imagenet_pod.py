"""imagenet.py with 32 times the batch and the rate, for up to 256 TPU chips.

    launch/tpu.sh run --name=vpc --zone=ZONE --accelerator=v6e-64 -- \\
        --config=configs/imagenet_pod.py --workdir=gs://BUCKET/run \\
        --config.data.dir=gs://BUCKET/tensorflow_datasets --config.data.outliers=MOUNTED_FOLDER

It has never run on a TPU. docs/scaling.md gives what it should need.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.load("imagenet")
    config.train.batch_size *= 32
    config.train.outlier_batch_size *= 32
    config.train.learning_rate *= 32
    config.train.warmup = 0.1
    config.train.log_every = 20
    config.train.checkpoint_every = 200
    config.eval.batch_size = 4096
    return config
