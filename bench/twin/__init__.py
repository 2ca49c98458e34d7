"""The pose models in PyTorch: the oracle for the C++ tests, and the peer for timings.

It was written from the method's description and docs/files.md, not from the C++.
"""
