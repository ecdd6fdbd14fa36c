"""L, G, HCLG, transcript graphs and chain graphs."""
