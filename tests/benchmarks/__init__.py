"""Timed comparisons with other tools. See docs/performance.md."""
