"""Memories of experience."""
