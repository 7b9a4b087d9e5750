"""Starting a plugin, and testing that it keeps its contract."""
