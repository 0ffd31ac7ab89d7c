"""Training data: reading, splitting, sampling and augmentation."""
