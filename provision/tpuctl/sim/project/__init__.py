"""The project itself: Resource Manager, billing, Service Usage and networks."""
