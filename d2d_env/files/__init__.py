"""Readers for users' files: device positions, mobility traces and measured channel gains."""
