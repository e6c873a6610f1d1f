"""SSH to the hosts: connections, commands, file copies and port forwarding."""

import warnings

# Importing asyncssh prints five of these, about a kind of key that is never used here.
warnings.filterwarnings("ignore", message="DSA is deprecated", module=r"asyncssh\.")
