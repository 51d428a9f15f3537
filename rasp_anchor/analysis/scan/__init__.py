"""Which heads look like a shift or a broadcast?"""
