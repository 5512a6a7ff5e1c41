"""Merchant et al. (2020) from nothing to a page: `make paper`."""
