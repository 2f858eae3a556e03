"""Behaviours: subroutines that are given by examples of a model's own output."""
