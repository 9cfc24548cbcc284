"""Finding rows on a replica that has been taken over, so that no change reaches a row other than its own."""
