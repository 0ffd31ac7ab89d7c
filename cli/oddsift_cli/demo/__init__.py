"""An offline demo of training and serving on one machine."""
