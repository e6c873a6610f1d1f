"""The local machine: its folders, disk, TPU device, open files, containers and SSH sessions."""
