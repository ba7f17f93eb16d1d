"""`sparring verify`.

It checks the hashes of the model and the data, each clean answer, each saved example, the counts
and metrics of every group, and the policy's verdict. A lead within rounding of 0 may go either way,
as may a tenth of a random model's answers. It does not replay proofs, poses, corruptions or
standard errors, and does not read `report.html`.
"""
