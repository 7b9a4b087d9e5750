"""The built-in plugins. They use only spinbench's public names, as any other plugin does."""
