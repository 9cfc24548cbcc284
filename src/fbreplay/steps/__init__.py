"""The remedies, a file for each, and the plan that combines them."""
