"""The per-channel actor's input features, computed from a pair's own observation and filter state."""
