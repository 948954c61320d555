"""``python -m pymc_lupi``."""

from pymc_lupi.cli import main

if __name__ == "__main__":
    main()
