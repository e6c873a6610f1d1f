"""What the hosts' stand-in for conda takes. The laptop refuses a job that asks for more."""

# A fixed list, since a conda package's name on PyPI may belong to anyone.
PYPI_PACKAGES = (
    *("pip", "setuptools", "wheel", "uv", "cmake", "ninja", "ipykernel", "ipython", "jupyter"),
    *("numpy", "scipy", "pandas", "matplotlib", "scikit-learn", "pillow", "h5py", "pyyaml", "tqdm"),
)
IGNORED_COMMANDS = ("init", "config", "deactivate", "clean", "tos", "update", "shell.bash")
"""Subcommands that only look after conda itself."""
OPTIONS_WITH_VALUE = ("-n", "--name", "-p", "--prefix", "-c", "--channel", "--solver")
