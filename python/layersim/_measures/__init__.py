"""The measures: how each turns sums into scores, and the table that lists them."""
