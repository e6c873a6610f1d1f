"""The training loop and what it uses: compiled steps, the schedule, checkpoints and history."""
