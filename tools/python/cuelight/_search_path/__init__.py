"""A patched program has this folder on its search path, and hands it to the Pythons that it starts."""
