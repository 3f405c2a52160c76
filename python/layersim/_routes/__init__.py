"""From layers to sums: the feature route (`moments`), the sample route (`grams`), and what is built on each."""
