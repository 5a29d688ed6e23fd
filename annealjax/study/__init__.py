"""Study files: from TOML to sweeps, and from their results to a folder of data and pictures."""
