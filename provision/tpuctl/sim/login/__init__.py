"""Who may log in to a machine: metadata keys, OS Login, and the guest agent that decides."""
