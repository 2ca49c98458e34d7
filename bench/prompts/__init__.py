"""CLIP and the prompt classifiers in PyTorch: the oracle and the speed peer."""
