"""The decomposition of high-density EMG into motor units."""
