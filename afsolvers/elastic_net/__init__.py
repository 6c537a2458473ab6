"""The multi-target elastic net."""
