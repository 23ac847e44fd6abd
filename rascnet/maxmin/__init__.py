"""Link fractions, max-min water-filling and channel load."""
