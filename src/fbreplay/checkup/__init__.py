"""`check`: what will stop or bend a replica later, and whether it may be promoted."""
