"""Clients write through two replicas while things break, and a checker judges what is left."""
