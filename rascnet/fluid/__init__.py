"""The fluid engine, which simulates each flow as a max-min fair rate, without packets."""
