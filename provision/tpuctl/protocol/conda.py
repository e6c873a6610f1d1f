"""What the hosts' conda shim supports. The CLI rejects a job that needs more."""

# A fixed list, since a conda package's name on PyPI may belong to anyone.
PYPI_PACKAGES = (
    *("pip", "setuptools", "wheel", "uv", "cmake", "ninja", "ipykernel", "ipython", "jupyter"),
    *("numpy", "scipy", "pandas", "matplotlib", "scikit-learn", "pillow", "h5py", "pyyaml", "tqdm"),
)
IGNORED_COMMANDS = ("init", "config", "deactivate", "clean", "tos", "update", "shell.bash")
"""Subcommands that only maintain conda itself."""
OPTIONS_WITH_VALUE = ("-n", "--name", "-p", "--prefix", "-c", "--channel", "--solver")
