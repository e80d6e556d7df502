"""What an action is, and what a call of it can give."""
