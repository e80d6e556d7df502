"""What an operator is shown, and the decisions that they can make."""
