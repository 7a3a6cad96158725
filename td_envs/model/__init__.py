"""The chain, its exact answers and its sampler."""
