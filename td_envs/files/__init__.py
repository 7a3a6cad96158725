"""Read users' tables, and save and load our own objects."""
