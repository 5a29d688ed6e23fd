"""From jaxprs to programs."""
