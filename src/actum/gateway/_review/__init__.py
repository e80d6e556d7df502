"""Reading servers' text, and showing it to an operator for approval."""
