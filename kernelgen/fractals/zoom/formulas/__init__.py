"""The difference formula, as it is derived from the user's."""
