"""Configuration and training stages that several families share."""
