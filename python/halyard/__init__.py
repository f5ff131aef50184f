"""Collectives and memory transfers on any vendor's accelerator."""
