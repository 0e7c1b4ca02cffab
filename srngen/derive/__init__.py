"""Calculus, from Program to Program."""
