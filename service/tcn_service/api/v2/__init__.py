"""Translates the Open Inference Protocol, as Triton's and KServe's clients speak it."""
