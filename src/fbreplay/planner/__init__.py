"""From blocks to a plan: transactions, what of them to send, in which order, and where to commit. No I/O."""
