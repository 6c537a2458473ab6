"""Cross-validation: the folds, their errors, and the grids that reach past the least."""
