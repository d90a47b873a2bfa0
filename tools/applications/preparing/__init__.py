"""Steps that make inputs and models, in the applications' own environments."""
