"""Plumbing that every part uses: errors, files, hashes and text."""
