"""The fast multipole method, for any kernel of x - y."""
