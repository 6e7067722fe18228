"""The Open Inference Protocol, as Triton's and KServe's clients speak it. It only translates."""
