"""The compiled loops. They check nothing: their callers validate first."""
