"""What connectors share. A plug-in may import any of it."""
