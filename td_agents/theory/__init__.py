"""What an agent will do on a chain, computed without sampling an episode."""
