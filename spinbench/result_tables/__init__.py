"""Result rows, their aggregation over seeds, and the output formats."""
