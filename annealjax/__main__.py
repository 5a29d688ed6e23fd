"""`python -m annealjax` is the `annealjax` command."""

from annealjax.cli import main

main()
