"""The scorecard: compares samples with real storms that were held out from their generator."""
