"""Sources of images, their order in training, and augmentation."""
