"""Queue disciplines within a traffic class, one module per scheme."""
