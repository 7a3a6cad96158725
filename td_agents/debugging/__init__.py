"""Tools that check other people's critics, return functions and learners."""
