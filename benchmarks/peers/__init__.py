"""The peers, written as a skilled user of each would."""
