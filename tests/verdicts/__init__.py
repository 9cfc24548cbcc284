"""Is a green verdict earned?"""
