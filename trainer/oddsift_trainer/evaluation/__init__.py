"""Detection metrics of a trained model."""
