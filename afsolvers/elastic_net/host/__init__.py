"""Solvers for a CPU: compiled descent, working sets, and QR for what a Gram matrix loses."""
