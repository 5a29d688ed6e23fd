"""Executors hold a loop's state from chunk to chunk, each in the layout that its backend needs."""
