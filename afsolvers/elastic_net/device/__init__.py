"""Solvers made of backend operations alone. Only a few numbers a lane reach the host."""
