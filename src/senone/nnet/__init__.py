"""The network graph, its files, its plan, two back ends and the LF-MMI loss."""
