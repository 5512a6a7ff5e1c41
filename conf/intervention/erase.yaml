# Remove all that a linear probe can read of the labels, by LEACE.
name: erase
draws: 8         # of each control
rank: null       # R removes only the R most readable directions
shrinkage: true  # of the covariance, as in concept-erasure
