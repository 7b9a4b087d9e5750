"""Result rows, and the one way to group, pair, test and format them. It needs no torch."""
