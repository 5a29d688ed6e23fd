"""A rule for each JAX primitive that a kernel can run."""
