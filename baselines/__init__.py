"""The methods that HeadEntropy is compared with: one file each, with `FEATURES` and `METHODS`."""
