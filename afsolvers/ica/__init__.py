"""Independent component analysis: whitening, the stages of EFICA, and the estimators."""
