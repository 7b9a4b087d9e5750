"""Built-in plugins that came after the first release.

A user's plugin could already have one of these names, so the built-in gives way to it.
"""

NEWER_BUILT_INS = {
    ("prior", "scale-mixture"),
    ("prior", "ard"),
    ("prior", "correlated"),
    ("model", "lenet"),
    ("method", "sghmc"),
}
