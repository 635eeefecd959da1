"""Starting structures."""
