"""From predictions to policies: Q-learning, policy improvement and exact optimal values."""
