"""The model-family protocol, the registry, and one package for each family."""
