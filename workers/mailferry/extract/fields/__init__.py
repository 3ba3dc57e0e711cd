"""A feed's contract, applied to a grid."""
